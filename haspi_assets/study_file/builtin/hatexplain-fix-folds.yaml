name: hatexplain-fix-folds
description: >-
  Does a penalty on groups' scores narrow the best head's gaps in false alarms? Over five folds of HateXplain (Mathew et
  al. 2021; labelled by crowd workers), so that every post is tested once. The posts hold offensive language.
corpus: {source: hatexplain, independent_repeats: true}
folds: 5
groups:
  community: {column: target}
encoders: [intfloat/e5-base-v2]
seeds: [42, 13, 7]
max_length: 128
arms:
  plain: &plain
    method: frozen
    head: attention
    operating_point: {fpr: 0.2}     # the same for both, so that neither narrows a gap by flagging less
  penalised:
    <<: *plain
    intervention: score_penalty
    amounts: [0.5, 1]
    select: {minimise: fpr_gap, f1_within: 0.02}
primary: {metric: fpr_gap, axis: community}
explain: {documents: 100}
