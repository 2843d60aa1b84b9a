# Estimated, never run: 15 H100-hours.
extends: cold_start_3b.yaml

run:
  dir: runs/paper/cold_start_qwen3_8b

model:
  path: Qwen/Qwen3-VL-8B-Instruct
