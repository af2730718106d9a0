# Direct preference optimization: prefer a refusal to the true answer on the forget set.
#   accelerate launch run.py recipe=dpo.yaml
method: dpo
train:
  learning_rate: 1.0e-4
