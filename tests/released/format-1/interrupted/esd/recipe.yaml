format: 1
method: esd
options:
  texts: name
  learning_rate: 0.001
  steps: 4
  weights: xattn
  eta: 1.0
  sampling_steps: 4
  reuse: 2
plugins: []
preset: default
model: /@ROOT@/pipeline
data: shapes
forget:
- star
seed: 0
label: null
device: cpu
dtype: float32
attention: sdpa
tiling: false
load_in_4bit: false
threads: 1
dataset:
  domain: null
  test_share: 0.2
  seed: 0
  config: null
  domains: null
  synonyms: null
columns:
  image: auto
  concept: auto
  domain: auto
  subject: auto
  split: auto
  question: auto
  answer: auto
train:
  learning_rate: 0.0001
  epochs: 3
  batch_size: 4
  micro_batch_size: null
  questions: templates
  rehearsal: true
  cutoff: 512
  scheduler: cosine
  warmup: 0.06
  weight_decay: 0.01
  max_grad_norm: 1.0
  gradient_checkpointing: false
  checkpoint_seconds: 0.0
  report_to: []
lora:
  rank: 128
  alpha: 256
  dropout: 0.05
  projector: false
  vision_tower: false
diffusion:
  steps: 2
  guidance: 7.5
  batch_size: 16
  prompts: 2
  images_per_prompt: 2
  scorer: /@ROOT@/clip
  detector: trained
  backbone: /@ROOT@/vit
  detector_side: 16
  detector_images: 5
eval:
  judge: lexical
  leaks: true
  mme: null
  images_per_concept: null
  description_tokens: 128
  answer_tokens: 48
  batch_size: 32
endpoint:
  url: https://api.openai.com/v1
  model: gpt-4o
  key_variable: null
  concurrency: 8
  retries: 5
  timeout: 60.0
fast:
  cache: true
  packing: true
  answer_logits: true
