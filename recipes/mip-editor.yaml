# Prune the MLP units on each forget example's most influential path, and retrain them with RMU.
#   accelerate launch run.py recipe=mip-editor.yaml
method: mip-editor
train:
  learning_rate: 5.0e-4
  weight_decay: 0  # Decay would restore the pruned units.
lora:
  vision_tower: true  # Whether the tower's units are edited too. A model without a family needs false.
