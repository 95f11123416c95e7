name: scm-hatexplain
description: >-
  The question of El Kacemi, Mohammadi Ziabari and Alsahag (arXiv 2610.00045) on another corpus and encoder than theirs:
  HateXplain (Mathew et al. 2021; labelled by crowd workers) and a BERT of 4M parameters. The posts hold offensive language.
corpus: {source: hatexplain, independent_repeats: true}
groups:
  community: {column: target}
encoders: [google/bert_uncased_L-2_H-128_A-2]
seeds: [42, 13, 7]
max_length: 128
finetune:
  epochs: 2
  learning_rate: 2.0e-4
  batch_size: 32
  match: standalone                 # a short post almost never holds both words of a pair
  lambdas: [0.01, 0.05, 0.1, 0.5]
arms:
  baseline: {method: finetune, pairs: scm, lambdas: [0]}   # the plain model, with its pair words' geometry measured
  scm: {method: finetune, pairs: scm}
  shuffled: {method: finetune, pairs: shuffled}
  gender_pairs: {method: finetune, pairs: gender}
reference: baseline
explain:
  explainers: [kernel_shap, integrated_gradients, random]
  documents: 200
  coalitions: 512
  steps: 50
  top_fractions: [0.01, 0.05, 0.1]
