# Preference optimization: refuse on the forget set, answer on the retain set.
#   accelerate launch run.py recipe=po.yaml
method: po
# options.refusals=FILE replaces the refusals, one per line.
train:
  learning_rate: 3.0e-4
