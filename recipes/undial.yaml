# Self-distillation, with the true tokens' logits lowered on the forget set. It uses no retain set.
#   accelerate launch run.py recipe=undial.yaml
method: undial
train:
  learning_rate: 1.0e-4
