# CARE with our defaults, in a day on one 80 GB GPU: straight from the hub, with no cold start and a frozen tower.
# It is not in the paper. Estimated, never run: 4 to 16 H100-hours.
run:
  dir: runs/paper/one_day
  steps: 150
  save_every: 10
  val_every: 10

model:
  path: Qwen/Qwen2.5-VL-3B-Instruct

prompt:
  style: boxed
  min_pixels: 262144
  max_pixels: 1048576

data:
  train: hiyouga/geometry3k@train
  val: hiyouga/geometry3k@validation
  prompts_per_step: 128
  max_prompt_tokens: 2048

method:
  name: care

sampling:
  max_tokens: 1024

optim:
  lr: 1e-6
  warmup_steps: 5
  updates_per_step: 2
