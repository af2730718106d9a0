# A small pretrained model on the built-in synthetic images. It runs on a laptop's CPU.
model: HuggingFaceTB/SmolVLM-256M-Instruct
data: shapes
forget: heart
train:
  # The paper has 8 epochs of batch 128 (8 x 16 accumulation steps): on a few dozen images, 8 or 16 updates.
  epochs: auto  # 3, or the number that gives 48 updates if that is larger.
  batch_size: 4
