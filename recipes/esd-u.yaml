# ESD-u: guide the weights outside the cross-attention away from the concept.
#   accelerate launch run.py recipe=esd-u.yaml
method: esd
preset: tiny-diffusion
options:
  weights: noxattn
