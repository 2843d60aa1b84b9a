# The baselines, and each of the paper's ablations against our default CARE. About 80 minutes on two cores.
seeds: [20, 21, 22, 23, 24]
plot: [grpo, dapo, gspo, care, published]

variants:
  grpo: {config: lab/grpo}
  dapo: {config: lab/dapo, against: grpo}
  gspo: {config: lab/gspo, against: grpo}
  care: {config: lab/care, against: grpo}
  published:
    config: lab/care
    set: [method.reasoning_floor=0, method.rescue_strength=1, method.well_formed_first=false]
    against: grpo

  no_repair: {config: lab/care, set: [method.repair=false], against: care}
  repair_no_cue: {config: lab/care, set: [method.repair_from=no_cue], against: care}
  repair_scratch: {config: lab/care, set: [method.repair_from=scratch], against: care}

  negatives_random: {config: lab/care, set: [method.selection=random], against: care}
  negatives_mixed: {config: lab/care, set: [method.selection=mixed], against: care}
  negatives_farthest: {config: lab/care, set: [method.selection=farthest], against: care}

  s_0.25: {config: lab/care, set: [method.negative_scale=0.25], against: care}
  s_1: {config: lab/care, set: [method.negative_scale=1], against: care}

  weights_answer: {config: lab/care, set: [method.token_weights=answer], against: care}
  weights_uniform: {config: lab/care, set: [method.token_weights=uniform], against: care}
  weights_unmasked: {config: lab/care, set: [method.token_weights=unmasked], against: care}

  rescue: {config: lab/care, set: [method.rescue_strength=1], against: care}
  no_rescale: {config: lab/care, set: [method.rescale=false], against: care}
  no_floor: {config: lab/care, set: [method.reasoning_floor=0], against: care}
  all_positives: {config: lab/care, set: [method.positives=8], against: care}
  all_positives_uniform: {config: lab/care, set: [method.positives=8, method.token_weights=uniform], against: care}
