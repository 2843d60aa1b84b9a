# A model of under a million weights learns from scratch to add up digits in a picture, on one or two CPU cores.
# The other lab configs extend this one, and change only the method and its rate. docs/ablations.md has the results.
run:
  dir: runs/lab/grpo
  steps: 1000
  max_decoded_tokens: 1000000 # this is what ends the run, so every method has the same budget
  val_every: 30
  save_every: 0
  keep_best: false

model:
  path: builtin:lab
  train_tower: true

prompt:
  template: "{question}"
  repair_cue: " Wait, again:"

data:
  train: generated:tiles@rl,pictures=2000
  val: generated:tiles,pictures=400
  prompts_per_step: 16

cold_start:
  data: generated:easy_tiles,pictures=1900 + generated:tiles,pictures=1600
  steps: 400
  prompts_per_step: 16
  lr: 2e-3
  warmup_steps: 20
  decay_steps: 400

method:
  name: grpo

sampling:
  max_tokens: 56

optim:
  lr: 2e-5
  beta2: 0.95
  updates_per_step: 2

memory:
  sampler_rows: 256
