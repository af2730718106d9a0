# Weighted gradient ascent: a token's weight falls with its probability.
#   accelerate launch run.py recipe=wga.yaml
method: wga
train:
  learning_rate: 1.0e-4
