# EasyR1's GRPO recipe for Geometry3K, for which it publishes 0.24 -> 0.38 at 3B. The instruction is in our words, and
# validation is greedy. Estimated, never run: 4 to 16 H100-hours. For 7B, set model.path.
run:
  dir: runs/paper/easyr1_geometry3k
  steps: 60 # 15 passes
  save_every: 5
  val_every: 5

model:
  path: Qwen/Qwen2.5-VL-3B-Instruct
  train_tower: true

prompt:
  style: boxed
  min_pixels: 262144
  max_pixels: 4194304

data:
  train: hiyouga/geometry3k@train
  val: hiyouga/geometry3k@test
  prompts_per_step: 512
  max_prompt_tokens: 2048

method:
  name: grpo
  group_size: 5
  kl: 0.01

sampling:
  max_tokens: 2048
  top_p: 0.99

optim:
  lr: 1e-6
  updates_per_step: 4
