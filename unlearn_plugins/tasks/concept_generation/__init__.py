"""Whether a text-to-image model still generates a concept."""
