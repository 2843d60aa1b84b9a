# A baseline for paper/care_7b: the same start, data, batch, group and rate. Estimated, never run: 46 to 340 H100-hours.
extends: care_7b.yaml

run:
  dir: runs/paper/dapo_7b

method:
  name: dapo
  clip_high: 0.28
  kl: 0
