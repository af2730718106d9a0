# Concept ablation: make the concept's prompts generate its anchor.
#   accelerate launch run.py recipe=ca.yaml
method: ca
preset: tiny-diffusion
