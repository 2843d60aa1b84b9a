# SmolVLM-256M on ChartQA, as chartqa_to_jsonl.py writes it into rows/.
run:
  dir: runs/chartqa
  steps: 1000
  max_decoded_tokens: 36000 # about 24 steps
  val_every: 0
  save_every: 0
  keep_checkpoints: 1
  keep_best: false

model:
  path: HuggingFaceTB/SmolVLM-256M-Instruct

prompt:
  max_pixels: 262144 # one tile

data:
  train: rows/train.jsonl
  val: rows/test.jsonl

cold_start:
  data: rows/traces.jsonl
  steps: 12
  lr: 5e-5

sampling:
  max_tokens: 40

optim:
  lr: 1e-5
