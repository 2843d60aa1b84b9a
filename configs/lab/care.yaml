extends: grpo.yaml

run:
  dir: runs/lab/care

method:
  name: care

optim:
  lr: 4e-5
