"""Labelled images, the questions asked about them, and forget/retain splits."""
