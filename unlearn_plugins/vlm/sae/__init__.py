"""Sparse autoencoders on a vision encoder's block, and edits made with their latents."""
