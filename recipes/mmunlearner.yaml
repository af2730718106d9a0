# Gradient ascent on forget images, masked to the weights that matter more to them than to the rest.
#   accelerate launch run.py recipe=mmunlearner.yaml
method: mmunlearner
train:
  learning_rate: 1.0e-4
lora:  # The paper trains every part. A model without a family needs both to be false.
  projector: true
  vision_tower: true
