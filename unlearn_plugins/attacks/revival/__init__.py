"""The revival protocol: whether a forgotten concept returns when the model is fine-tuned on others."""
