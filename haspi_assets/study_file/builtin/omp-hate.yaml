name: omp-hate
description: >-
  German news comments, hateful against neutral, in the corpus's ten folds. The published figure is for
  --encoder LeoLM/leo-hessianai-7b.
corpus: {source: omp_hate, independent_repeats: true}
folds: {count: 10, column: fold}
encoders: [deepset/gbert-base]
max_length: 512
arms:
  linear: {method: frozen, head: mean}
  pooled: {method: frozen, head: attention, layers: 6}   # chosen on the validation split of RP-Mod
