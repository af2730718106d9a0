# Semi-permeable membrane: a rank-1 LoRA gated by the prompt.
#   accelerate launch run.py recipe=spm.yaml
method: spm
preset: tiny-diffusion
