extends: grpo.yaml

run:
  dir: runs/lab/pearl

prompt:
  probe_template: "{question}"

cold_start:
  probes: true # also where a sweep sets another method, so that all start from the same weights

method:
  name: pearl

sampling:
  max_tokens: 64
