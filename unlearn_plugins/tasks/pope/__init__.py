"""The POPE benchmark."""
