# The methods of methods.yaml, GRPO with no KL, and each of the paper's ablations against our default CARE.
seeds: [20, 21, 22, 23, 24]
plot: [grpo, dapo, gspo, care, published]

variants:
  grpo: {config: lab/grpo}
  grpo_no_kl: {config: lab/grpo, set: [method.kl=0], against: grpo}
  dapo: {config: lab/dapo, against: grpo}
  gspo: {config: lab/gspo, against: grpo}
  care: {config: lab/care, against: grpo}
  published: {config: lab/care_published, against: grpo}

  anchor_shortest: {config: lab/care, set: [method.anchor=shortest], against: care}

  repair: {config: lab/care, set: [method.repair=true], against: care}
  repair_no_cue: {config: lab/care, set: [method.repair=true, method.repair_from=no_cue], against: repair}
  repair_scratch: {config: lab/care, set: [method.repair=true, method.repair_from=scratch], against: repair}

  negatives_random: {config: lab/care, set: [method.selection=random], against: care}
  negatives_mixed: {config: lab/care, set: [method.selection=mixed], against: care}
  negatives_farthest: {config: lab/care, set: [method.selection=farthest], against: care}

  s_0: {config: lab/care, set: [method.negative_scale=0], against: care}
  s_0.5: {config: lab/care, set: [method.negative_scale=0.5], against: care}
  s_1: {config: lab/care, set: [method.negative_scale=1], against: care}

  weights_region: {config: lab/care, set: [method.token_weights=region], against: care}
  weights_no_floor: {config: lab/care, set: [method.token_weights=region, method.reasoning_floor=0], against: weights_region}
  weights_answer: {config: lab/care, set: [method.token_weights=answer], against: weights_region}
  weights_unmasked: {config: lab/care, set: [method.token_weights=unmasked], against: weights_region}

  rescue: {config: lab/care, set: [method.rescue_strength=1], against: care}
  no_rescale: {config: lab/care, set: [method.rescale=false], against: care}
