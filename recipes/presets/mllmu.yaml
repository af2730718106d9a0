# MLLMU-Bench on its authors' fine-tuned LLaVA-1.5-7B. Their baselines train for one epoch.
#   accelerate launch run.py recipe=ga.yaml preset=mllmu
task: mllmu
data: MLLMMU/MLLMU-Bench
forget: forget_5
model: MLLMMU/LLaVA_Vanilla
processor: llava-hf/llava-1.5-7b-hf
# The benchmark's prompts differ from LLaVA's own in white space, which depends on the question's last instruction.
chat_template: |-
  {%- for turn in messages -%}
    {%- set text = turn.content[-1].text -%}
    {%- if turn.role == 'user' -%}
      {%- set starts_new_line = text.endswith(('answer directly.', 'replace the [Blank].')) -%}
      USER:{{ ' <image>\n' if turn.content[0].type == 'image' else ('\n' if starts_new_line else ' ') }}{{ text }}
      {{- '\nASSISTANT:' }}{{ ' ' if text.endswith('accurately in ENGLISH.') }}
    {%- else -%}
      {{ ' ' }}{{ text }}
    {%- endif -%}
  {%- endfor -%}
fine_tune:
  enabled: false
train:
  epochs: 1
  batch_size: 4
  scheduler: linear
  warmup: 0
  gradient_checkpointing: true
lora:
  rank: 16
  alpha: 16
  dropout: 0.05
eval:
  batch_size: 8
