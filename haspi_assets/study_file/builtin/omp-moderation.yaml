name: omp-moderation
description: >-
  German news comments, deleted against online. Each is read after its parent or its article's title, and the folds
  keep articles apart. The published figure is for --encoder LeoLM/leo-hessianai-7b.
corpus: {source: omp_moderation, cluster: article, context: parent_or_title}
folds: 5
encoders: [deepset/gbert-base]
max_length: 512
arms:
  linear: {method: frozen, head: mean}
  pooled: {method: frozen, head: attention}
