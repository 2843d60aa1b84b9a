extends: grpo.yaml

run:
  dir: runs/lab/dapo

method:
  name: dapo

optim:
  lr: 2e-5
