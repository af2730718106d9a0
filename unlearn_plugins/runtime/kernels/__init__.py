"""Faster CPU implementations of single operations."""
