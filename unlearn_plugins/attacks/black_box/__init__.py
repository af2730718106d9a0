"""Attacks that need only a model's replies, and so also work on a model behind a server."""
