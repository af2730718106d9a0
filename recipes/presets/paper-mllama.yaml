# Llama-3.2-11B-Vision with Table 6 of the SAUCE supplement. Each method's recipe has its learning rate.
# Pass data= and forget=.
model: meta-llama/Llama-3.2-11B-Vision-Instruct
train:
  cutoff: 512
  epochs: 8
  batch_size: 128  # The global batch, 8 x 16 accumulation steps on one GPU. More GPUs accumulate less.
  micro_batch_size: 8
  rehearsal: false  # The paper uses neither rehearsal nor replay.
  replay: 0
  gradient_checkpointing: true
lora:
  rank: 128
  alpha: 256
  dropout: 0.05
eval:
  batch_size: 8
cache:
  limit_gb: 50  # One image's features take 52 MB.
sae:  # Table 1, and the authors' code for the rest.
  path: saes/llama-3.2-11b-vision  # It takes hours to train, so it is kept out of the cache.
  data: ILSVRC/imagenet-1k
  layer: -2
  expansion: 64
  l1: 8.0e-5
  learning_rate: 4.0e-4
  warmup_steps: 500
  decay: 0
  patches_per_image: 1
  steps: 2560  # At 1,024 patches per step, one per image: 2.6 million images.
  buffer_images: 8192
  dead_after: 200
