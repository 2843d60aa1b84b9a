extends: grpo.yaml

run:
  dir: runs/lab/gspo

method:
  name: gspo

optim:
  lr: 4e-5
