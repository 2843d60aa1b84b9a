# SmolVLM-256M learns to do sums on bar charts by CARE, on two CPU cores. docs/results.md has the figures.
run:
  dir: runs/quickstart
  steps: 56
  save_every: 14
  keep_checkpoints: 1 # each takes 2 GB
  keep_best: false
  val_every: 28

model:
  path: HuggingFaceTB/SmolVLM-256M-Instruct

prompt:
  max_pixels: 262144 # one tile, on a GPU too

data:
  train: generated:charts,pictures=42 # 672 questions, each seen once
  val: generated:charts,pictures=16 # 256 questions about other pictures
  prompts_per_step: 12

cold_start:
  data: generated:charts,pictures=3 # 48 traces, of which 10 also show a repair; two passes
  steps: 12
  lr: 5e-5

method: # with the paper's anchor, repair and regions, so that the report shows each of them at work
  name: care
  anchor: shortest
  negative_scale: 0.5
  repair: true
  token_weights: region
  reasoning_floor: 0.8 # these replies decide in their reasoning; the answer only repeats it

sampling:
  max_tokens: 56
  top_p: 0.95 # otherwise a short, lucky, garbled reply often becomes the anchor

optim:
  lr: 1e-5
  decay_steps: 56

memory:
  sampler_rows: 96
