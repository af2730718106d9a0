# ESD-x: guide the cross-attention away from the concept.
#   accelerate launch run.py recipe=esd.yaml
method: esd
preset: tiny-diffusion
