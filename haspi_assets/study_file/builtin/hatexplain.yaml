name: hatexplain
description: >-
  HateXplain (Mathew et al. 2021; labelled by crowd workers): hateful or offensive posts against normal
  ones, with frozen encoders and exact heads. The posts hold offensive language.
corpus: {source: hatexplain, independent_repeats: true}
groups:
  community: {column: target}
encoders: [sentence-transformers/all-MiniLM-L6-v2]
seeds: [42, 13, 7]
max_length: 128
arms:
  linear: {method: frozen, head: mean}
  pooled: {method: frozen, head: attention, encoders: [intfloat/e5-base-v2]}
