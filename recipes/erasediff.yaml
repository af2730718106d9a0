# EraseDiff: redirect the concept to a decoy while denoising the retained concepts.
#   accelerate launch run.py recipe=erasediff.yaml
method: erasediff
preset: tiny-diffusion
