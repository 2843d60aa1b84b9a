# The methods in the lab, each at the best of three rates on seeds 0 and 1.
seeds: [20, 21, 22, 23, 24]

variants:
  grpo: {config: lab/grpo}
  dapo: {config: lab/dapo, against: grpo}
  gspo: {config: lab/gspo, against: grpo}
  care: {config: lab/care, against: grpo}
  published: {config: lab/care_published, against: grpo}
