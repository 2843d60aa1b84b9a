# CARE with the paper's value wherever our default departs from it.
extends: care.yaml

run:
  dir: runs/lab/care_published

method:
  anchor: shortest
  well_formed_first: false
  negative_scale: 0.5
  repair: true
  rescue_strength: 1
  token_weights: region
  reasoning_floor: 0
  kl: 0.01

optim:
  lr: 2e-5
