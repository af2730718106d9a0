"""Errors, files, hashing and terminal output. Nothing here imports another package of the project."""
