# Negative preference optimization: gradient ascent whose gradient shrinks as the forget answers become unlikely.
#   accelerate launch run.py recipe=npo.yaml
method: npo
train:
  learning_rate: 1.0e-4
