# Receler: erasers after each cross-attention, trained against adversarial prompts.
#   accelerate launch run.py recipe=receler.yaml
method: receler
preset: tiny-diffusion
