# Refusal adapters for images and for text, masked where they conflict with a retain adapter.
#   accelerate launch run.py recipe=smfa.yaml
method: smfa
# options.refusals=FILE replaces the refusals, one per line.
train:
  learning_rate: 3.0e-4
