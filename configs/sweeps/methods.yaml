# The four methods in the lab, each at its best rate on seeds 0 and 1. About 18 minutes on two cores.
seeds: [10, 11, 12, 13, 14]

variants:
  grpo: {config: lab/grpo}
  care: {config: lab/care, against: grpo}
  care_all_uniform:
    config: lab/care
    set: [method.positives=8, method.token_weights=uniform, optim.lr=2e-5]
    against: grpo
  dapo: {config: lab/dapo, against: grpo}
  gspo: {config: lab/gspo, against: grpo}
