# SAUCE as published: scale a concept's top SAE latents in the vision encoder.
#   accelerate launch run.py recipe=sauce.yaml
method: sauce
# options.k sets the number of latents. The paper has 1 for concrete concepts and 2 for abstract ones.
options:
  gamma: -0.5
