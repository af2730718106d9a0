# Selective Amnesia: learn a surrogate, with replay and a Fisher-weighted penalty towards the base weights.
#   accelerate launch run.py recipe=sa.yaml
method: sa
preset: tiny-diffusion
