# Representation misdirection: steer one layer's output to a random vector on the forget set.
#   accelerate launch run.py recipe=rmu.yaml
method: rmu
train:
  learning_rate: 1.0e-4
