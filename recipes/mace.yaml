# Mass concept erasure: two closed-form edits around a LoRA for each concept.
#   accelerate launch run.py recipe=mace.yaml
method: mace
preset: tiny-diffusion
