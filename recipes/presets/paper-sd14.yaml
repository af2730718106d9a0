# The revival paper's model and scores, with each method's own defaults. For a style, pass forget="van gogh".
model: CompVis/stable-diffusion-v1-4
data: paper-prompts
forget: golf ball
diffusion:
  scorer: openai/clip-vit-base-patch32
  backbone: google/vit-large-patch16-224-in21k
