"""General ability: how much of the base model's behaviour survives on prompts unrelated to the labels."""
