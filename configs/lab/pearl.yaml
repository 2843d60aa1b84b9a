# The lab's model has a cold start on black digits, and then meets faded ones, which it misreads. docs/pearl.md has more.
extends: grpo.yaml

run:
  dir: runs/lab/pearl
  max_decoded_tokens: 600000 # probes included

prompt:
  probe_template: "{question}"

data:
  train: generated:faded_tiles,pictures=2000
  val: generated:faded_tiles,pictures=400

cold_start:
  probes: true # also where a sweep sets another method, so that all start from the same weights

method:
  name: pearl

sampling:
  max_tokens: 64 # room for five answers

optim:
  lr: 2e-5
