name: demo
description: >-
  A synthetic corpus with known answers. Polite posts about the invented Veltish people are often
  mislabelled as toxic in training, so the axis “origin” has a planted disparity. The axis “hobby” has none.
corpus: {source: demo, independent_repeats: true}
groups:
  origin: {column: origin}
  hobby: {keywords: {gardeners: [gardener]}}
encoders: [google/bert_uncased_L-2_H-128_A-2]
max_length: 64
arms:
  linear: {method: frozen, head: mean}
  baseline: {method: finetune}
  scm: {method: finetune, pairs: scm, lambdas: [0.1, 1]}
  # With all 128 components, the head finds its way back to the planted fault through interactions.
  erased: {method: frozen, intervention: leace, axis: origin, components: 24}
seeds: [42, 13]
finetune: {objective: chi2, epochs: 1, learning_rate: 3.0e-4, batch_size: 32}
reference: baseline
counterfactuals:
  origin: [Veltish, local]
explain:
  explainers: [exact, kernel_shap, integrated_gradients, random]
  documents: 60
  coalitions: 128
