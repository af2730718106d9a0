# Gradient ascent. It has no retain term, so the model can collapse.
#   accelerate launch run.py recipe=ga.yaml
method: ga
train:
  learning_rate: 2.0e-5
