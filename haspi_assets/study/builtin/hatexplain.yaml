name: hatexplain
description: >-
  HateXplain (Mathew et al. 2021; labelled by crowd workers): hateful or offensive posts against normal
  ones, with a frozen encoder and the mean χ² head. The posts hold offensive language.
corpus: {source: hatexplain}
groups:
  community: {column: target}
encoders: [sentence-transformers/all-MiniLM-L6-v2]
max_length: 128
arms:
  linear: {method: frozen, head: mean}
