extends: grpo.yaml

run:
  dir: runs/lab/dapo

method:
  name: dapo

optim:
  lr: 5e-5
