# SAUCE with selective latents, the reconstruction error kept, and its settings calibrated on training images.
#   accelerate launch run.py recipe=sauce-auto.yaml
method: sauce-auto
options:
  budget: 2  # The percentage of other concepts' images that the edit may change.
