# paper/one_day with LoRA and a quarter of its batch, for one 24 GB GPU. It is not in the paper.
# Estimated, never run: 1 to 4 H100-hours, which is about 6 to 24 hours on an RTX 4090.
extends: one_day.yaml

run:
  dir: runs/paper/lora_24gb

model:
  lora_rank: 32
  lora_alpha: 64

data:
  prompts_per_step: 32

optim:
  lr: 1e-5
  updates_per_step: 1

memory:
  sampler_rows: 256
  micro_batch_tokens: 4096
  logit_rows: 512
