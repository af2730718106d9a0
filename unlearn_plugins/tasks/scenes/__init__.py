"""The scenes task: what a model keeps of the rest of an image that shows a forgotten concept."""
