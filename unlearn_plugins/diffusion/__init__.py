"""Text-to-image diffusion models: loading, sampling, erasure and fine-tuning."""
