name: rpmod
description: >-
  German news comments, rejected against accepted, on the corpus's fixed 80/20 split. The published figure is
  for --encoder LeoLM/leo-hessianai-7b.
corpus: {source: rpmod, independent_repeats: true}
# folds: {count: 10, column: ten_folds}
encoders: [deepset/gbert-base]
max_length: 512
arms:
  linear: {method: frozen, head: mean}
  pooled: {method: frozen, head: attention, layers: 6}   # chosen on the validation split of RP-Mod
