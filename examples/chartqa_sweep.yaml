seeds: [0, 1, 2]

variants:
  grpo: {config: chartqa.yaml, set: [method.name=grpo, method.kl=0]} # CARE has no KL either
  care: {config: chartqa.yaml, against: grpo}
