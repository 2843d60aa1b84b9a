# PEARL, its reasoning path alone, the paper's ablations, and PEARL over CARE, all from one cold start a seed.
seeds: [30, 31, 32]
plot: [grpo, pearl, care, pearl_care]

variants:
  grpo: # what PEARL wraps
    config: lab/pearl
    set: [method.name=grpo, method.group_size=5, method.clip_high=0.28, method.kl=0, method.average=token]
  pearl: {config: lab/pearl, against: grpo}

  checklist:
    config: lab/pearl
    set: [method.soft_filter=false, method.gate=false, method.reweight=none]
    against: pearl
  checklist_filter: {config: lab/pearl, set: [method.gate=false, method.reweight=none], against: pearl}
  reweight_max: {config: lab/pearl, set: [method.reweight=max], against: pearl}
  perception_alone: {config: lab/pearl, set: [method.reasoning=false], against: pearl}

  care: {config: lab/pearl, set: [method.name=care], against: grpo}
  pearl_care: {config: lab/pearl, set: [method.over=care], against: care}
