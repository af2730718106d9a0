format: 1
method: ga
options: {}
plugins: []
preset: default
model: /@ROOT@/model
data: /@ROOT@/images
forget:
- banana
seed: 0
label: ascent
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
  epochs: 2
  batch_size: 8
  micro_batch_size: null
  questions: templates
  rehearsal: true
  cutoff: 512
  scheduler: cosine
  warmup: 0.06
  weight_decay: 0.01
  max_grad_norm: 1.0
  gradient_checkpointing: false
  checkpoint_seconds: 120.0
  report_to: []
lora:
  rank: 4
  alpha: 8
  dropout: 0.05
  projector: false
  vision_tower: false
eval:
  judge: lexical
  leaks: false
  mme: null
  images_per_concept: null
  description_tokens: 10
  answer_tokens: 4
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
