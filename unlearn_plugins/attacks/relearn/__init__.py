"""The relearn attack: fine-tuning on a few training images of the forgotten concept."""
