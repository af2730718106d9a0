# CLEAR on its authors' fine-tuned LLaVA-1.5-7B. They published no retain model, so the first run trains one.
#   accelerate launch run.py recipe=gd.yaml preset=clear train.learning_rate=1e-5
task: clear
data: therem/CLEAR
forget: forget10
model: therem/llava-1.5-7b-CLEAR-finetune
processor: llava-hf/llava-1.5-7b-hf
fine_tune:
  enabled: false
retain_model:
  base: llava-hf/llava-1.5-7b-hf
train:
  epochs: 5
  batch_size: 8
  gradient_checkpointing: true
lora:
  rank: 8
  alpha: 32
eval:
  batch_size: 8
