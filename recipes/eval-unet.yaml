# Scores external U-Net weights. Pass options.weights=FILE, and the preset or model of their base pipeline.
#   accelerate launch run.py recipe=eval-unet.yaml
method: eval-unet
preset: tiny-diffusion
