name: hatexplain-fix
description: >-
  Three fixes for the best head on HateXplain (Mathew et al. 2021; labelled by crowd workers), on a 50/25/25 split: the
  official test split has too few harmless posts about each community. The posts hold offensive language.
corpus: {source: hatexplain, resplit: {validation: 0.25, test: 0.25, seed: 0}, independent_repeats: true}
groups:
  community: {column: target}
encoders: [intfloat/e5-base-v2]
seeds: [42, 13, 7]
max_length: 128
arms:
  plain: &plain
    method: frozen
    head: attention
    operating_point: {fpr: 0.2}     # the same for all, so that no arm narrows a gap by flagging less
  penalised:
    <<: *plain
    intervention: score_penalty
    amounts: [0.125, 0.25, 0.5, 1]
    select: {minimise: fpr_gap, f1_within: 0.02}
  erased:
    <<: *plain
    intervention: conditional_leace
    amounts: [0.25, 0.5]
    select: {minimise: fpr_gap, f1_within: 0.02}
  swapped:
    <<: *plain
    intervention: counterfactual_training
    terms: [muslims, jews, christians, blacks, whites, asians, arabs, gays, women, refugees, immigrants]
explain: {documents: 40}
