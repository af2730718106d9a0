# A tiny Stable Diffusion pipeline that the package trains once, on synthetic images. It runs on a laptop's CPU.
model: tiny-diffusion
data: shapes
forget: star
diffusion:
  steps: 10
  guidance: 3
  batch_size: 50
  scorer: google/siglip-base-patch16-224
  detector_side: 64
  detector_images: 120
# The methods' own defaults are for Stable Diffusion 1.4. These were selected on validation prompts.
method_options:
  esd: {texts: prompts, learning_rate: 1.0e-4, steps: 400, sampling_steps: 10}
  uce: {texts: prompts, guide: anchor, rows: tail, preserve: 1}
  ca: {learning_rate: 1.0e-3, steps: 100, images: 72}
  salun: {learning_rate: 1.0e-4, steps: 100, images: 180}
  erasediff: {learning_rate: 1.0e-4, steps: 25, batch_size: 8, images: 180}
  sa: {learning_rate: 1.0e-4, steps: 200, batch_size: 8, images: 72, replay_images: 180, penalty: 3}
  mace: {learning_rate: 1.0e-3, ridge: 1, preserve: 1}
  spm: {texts: prompts, learning_rate: 3.0e-3, steps: 300, warmup_steps: 20, sampling_steps: 10, anchoring: 1}
  receler: {texts: prompts, steps: 100, sampling_steps: 10, adversarial_steps: 2, adversarial_vectors: 4}
# The model was trained at 2e-3, so the paper's 1e-5 would barely change its weights.
revive_options: {learning_rate: 3.0e-4}
