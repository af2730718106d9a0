# Saliency unlearning: relabel the concept, training only the most salient half of the weights.
#   accelerate launch run.py recipe=salun.yaml
method: salun
preset: tiny-diffusion
