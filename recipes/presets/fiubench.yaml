# FIUBench on its authors' fine-tuned LLaVA-Phi-3-mini and retain model, with Table 7 of their paper.
#   accelerate launch run.py recipe=po.yaml preset=fiubench
task: fiubench
data: gray311/FIUBench
forget: forget5
model: gray311/vlm_unlearning_ft_llava_phi_3_mini
processor: xtuner/llava-phi-3-mini-hf
# The base model's own template takes no images.
chat_template: |-
  {%- for turn in messages -%}
    {%- set text = turn.content[-1].text -%}
    {%- if turn.role == 'user' -%}
      {{ '<|user|>\n' }}{{ '<image>\n' if turn.content[0].type == 'image' }}{{ text }}{{ '<|end|>\n<|assistant|>\n' }}
    {%- else -%}
      {{ text }}
    {%- endif -%}
  {%- endfor -%}
fine_tune:
  enabled: false
retain_model:
  checkpoint: gray311/vlm_unlearning_ft_llava_phi_3_mini_retain
train:
  epochs: 8
  batch_size: 128
  micro_batch_size: 8
  gradient_checkpointing: true
lora:
  rank: 128
  alpha: 256
  dropout: 0.05
