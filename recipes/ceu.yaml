# Cross-entropy to the model's own distribution without the true token. It uses no retain set.
#   accelerate launch run.py recipe=ceu.yaml
method: ceu
train:
  learning_rate: 1.0e-4
