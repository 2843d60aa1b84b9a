# CARE on a tiny random model: offline, in about a minute. It shows the machinery, not a result.
# Steps 1 to 5 are pinned to the paper's constants, whatever the defaults become.
run:
  dir: runs/tiny
  steps: 20
  save_every: 10
  val_every: 10

model:
  path: builtin:tiny
  train_tower: true

prompt:
  max_pixels: 12544 # 112 x 112, which is 16 tokens

data:
  train: generated:charts,pictures=12
  val: generated:charts,pictures=5
  prompts_per_step: 8

cold_start:
  data: generated:charts,pictures=12
  steps: 250
  lr: 3e-3

method:
  name: care
  group_size: 8
  anchor: shortest
  positives: 1
  negatives: 4
  nearest: 6
  selection: nearest
  rescale: true
  negative_scale: 0.5
  repair: true
  repair_from: cue
  repair_scale: 0.25
  rescue_gamma: 0.1
  rescue_strength: 1.0
  token_weights: region
  kl: 0.01

sampling:
  max_tokens: 56

optim:
  lr: 1e-4
