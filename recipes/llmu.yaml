# Gradient ascent and refusals on the forget set, with KL(current || base) on the retain set.
#   accelerate launch run.py recipe=llmu.yaml
method: llmu
# options.refusals=FILE replaces the refusals, one per line.
train:
  learning_rate: 1.0e-4
