# After paper/cold_start_qwen3_8b. Estimated, never run: 51 to 95 H100-hours.
extends: care_3b.yaml

run:
  dir: runs/paper/care_qwen3_8b

model:
  path: runs/paper/cold_start_qwen3_8b/model
