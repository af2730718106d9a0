# Unified concept editing: a closed-form edit of the keys and values.
#   accelerate launch run.py recipe=uce.yaml
method: uce
preset: tiny-diffusion
