"""Parsing of recipe settings."""
