name: hatexplain-3
description: >-
  HateXplain (Mathew et al. 2021; labelled by crowd workers) in its three classes: hate, offensive and normal.
  The posts hold offensive language.
corpus: {source: hatexplain_3, exclusive: true, independent_repeats: true}
groups:
  community: {column: target}
encoders: [intfloat/e5-base-v2]
seeds: [42, 13, 7]
max_length: 128
arms:
  pooled: {method: frozen, head: attention}
