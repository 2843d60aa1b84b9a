# PEARL (arXiv 2511.18437) as published, with no cold start. The batch, rate, lengths and pixel budget are those of the
# authors' code. Estimated, never run: 43 to 320 H100-hours. docs/pearl.md says how.
run:
  dir: runs/paper/pearl_7b
  steps: 200 # 76,800 kept problems, about twice ViRL39K
  save_every: 10
  val_every: 10

model:
  path: Qwen/Qwen2.5-VL-7B-Instruct
  train_tower: true

prompt:
  style: boxed
  min_pixels: 200704
  max_pixels: 1003520

data:
  train: virl39k-checklists # care-data checklists TIGER-Lab/ViRL39K --out virl39k-checklists judge.model=...
  val_share: 0.02
  prompts_per_step: 384
  max_prompt_tokens: 4096

method:
  name: pearl
  group_size: 5
  clip_low: 0.2
  clip_high: 0.28
  kl: 0
  probe_size: 5
  probe_weight: 0.1
  gate: true
  soft_filter: true
  reweight: min
  reweight_bound: 0.5

sampling:
  max_tokens: 2048
  top_p: 0.99

optim:
  lr: 1e-6
  updates_per_step: 3 # of 128 problems
