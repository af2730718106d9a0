# NPO without a reference model, on the cross-entropy per token.
#   accelerate launch run.py recipe=simnpo.yaml
method: simnpo
train:
  learning_rate: 1.0e-4
