# Gradient ascent with saturation and importance weights on each token.
#   accelerate launch run.py recipe=satimp.yaml
method: satimp
train:
  learning_rate: 1.0e-4
