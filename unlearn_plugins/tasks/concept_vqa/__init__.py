"""The concept VQA task: probes for held-out images, judges and metrics."""
