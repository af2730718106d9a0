"""Prompt sets for diffusion models."""
