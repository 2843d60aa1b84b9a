# A baseline for paper/care_7b: the same start, data, batch, group and rate. Estimated, never run: 46 to 84 H100-hours.
extends: care_7b.yaml

run:
  dir: runs/paper/grpo_7b

method:
  name: grpo
