# Raise the KL divergence from the base model on the forget set, and lower it on the retain set.
#   accelerate launch run.py recipe=scrub.yaml
method: scrub
train:
  learning_rate: 1.0e-4
