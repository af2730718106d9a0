"""The linear-probe attack: a classifier on the image features that the language model receives."""
