"""Vision-language models: loading, the feature cache, packing, the LoRA trainer and generation."""
