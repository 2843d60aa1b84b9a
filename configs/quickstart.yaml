run:
  dir: runs/quickstart
  steps: 40
  save_every: 20
  val_every: 20
model:
  path: HuggingFaceTB/SmolVLM-256M-Instruct
data:
  train: generated:charts,pictures=48
  val: generated:charts,pictures=30
  prompts_per_step: 4
cold_start:
  data: generated:charts,pictures=8
  steps: 14
  prompts_per_step: 8
  lr: 1e-4
method:
  name: care
sampling:
  max_tokens: 48
optim:
  lr: 1e-5
