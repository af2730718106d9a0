# Gradient ascent on the forget set, with KL(base || current) on the retain set.
#   accelerate launch run.py recipe=kl.yaml
method: kl
# options.tokens=text includes the prompt's text tokens in the KL.
train:
  learning_rate: 1.0e-4
