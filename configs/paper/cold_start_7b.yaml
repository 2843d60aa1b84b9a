# Estimated, never run: 14 H100-hours.
extends: cold_start_3b.yaml

run:
  dir: runs/paper/cold_start_7b

model:
  path: Qwen/Qwen2.5-VL-7B-Instruct
