# The cold start of CARE (arXiv 2512.19554): one pass of SFT over Vision-R1-cold. The settings are ours.
# Estimated, never run: 6 H100-hours. docs/recipes.md says how, and where the pictures come from.
run:
  dir: runs/paper/cold_start_3b
  steps: 2040 # 261,000 traces
  save_every: 500
  val_every: 500

model:
  path: Qwen/Qwen2.5-VL-3B-Instruct

prompt:
  min_pixels: 262144
  max_pixels: 1048576

data:
  train:
    - Osilly/Vision-R1-cold/vision_r1_llava_cot_full.json,image_dir=pictures/llava-cot
    - Osilly/Vision-R1-cold/vision_r1_mulberry_sft_full.json,image_dir=pictures/mulberry
  val: hiyouga/geometry3k@validation
  prompts_per_step: 128

method:
  name: sft

sampling:
  max_tokens: 2048

optim:
  lr: 1e-5
  warmup_steps: 60
  decay: cosine
  decay_steps: 2040
