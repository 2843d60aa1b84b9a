extends: grpo.yaml

run:
  dir: runs/lab/pearl
  max_decoded_tokens: 700000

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
  max_tokens: 64
