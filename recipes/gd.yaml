# Gradient difference: ascent on the forget set, descent on the retain set.
#   accelerate launch run.py recipe=gd.yaml
method: gd
train:
  learning_rate: 2.0e-5
