run:
  dir: runs/quickstart
  steps: 48
  save_every: 20
  val_every: 0
model:
  path: HuggingFaceTB/SmolVLM-256M-Instruct
data:
  train: generated:charts,pictures=48
  val: generated:charts,pictures=30
  prompts_per_step: 8
cold_start:
  data: generated:charts,pictures=7
  steps: 14
  prompts_per_step: 8
  lr: 1e-4
method:
  name: care
  kl: 0
sampling:
  max_tokens: 40
  top_p: 0.95
optim:
  lr: 1.5e-5
  decay_steps: 48
