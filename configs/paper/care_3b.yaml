# CARE (arXiv 2512.19554) as published, after paper/cold_start_3b. The batch, rate and lengths are those of the authors'
# code; the number of steps is ours. Estimated, never run: 23 to 95 H100-hours. docs/recipes.md says how.
run:
  dir: runs/paper/care_3b
  steps: 200 # two passes over about 50,000 problems
  save_every: 10
  val_every: 10

model:
  path: runs/paper/cold_start_3b/model
  train_tower: true

prompt:
  min_pixels: 262144
  max_pixels: 4194304

data:
  train: paper-mixture # care-data build HuggingFaceM4/ChartQA hiyouga/geometry3k TIGER-Lab/ViRL39K --out paper-mixture
  val_share: 0.02
  prompts_per_step: 512
  max_prompt_tokens: 2048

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
  think_weight: 0.005
  reasoning_floor: 0
  well_formed_first: false
  clip_low: 0.2
  clip_high: 0.2
  kl: 0.01

sampling:
  max_tokens: 2048

optim:
  lr: 1e-6
  updates_per_step: 4
