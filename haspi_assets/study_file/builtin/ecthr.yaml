name: ecthr
description: >-
  The study of El Kacemi, Mohammadi Ziabari and Alsahag (arXiv 2610.00045): does pushing apart the word pairs of
  the Stereotype Content Model change the fairness or the faithfulness of a classifier of ECtHR cases?
corpus: {source: ecthr_a, independent_repeats: true}
groups:
  gender: {keywords: gender}        # any gendered word against none, as published
  ethnicity: {keywords: ethnicity}
  # The published axis is spaCy's NORP. MISC is much wider, so here it counts only on an ethnicity keyword.
  ethnicity_entities: {entities: [MISC], keywords: ethnicity}
encoders: [nlpaueb/legal-bert-base-uncased]
seeds: [42, 13, 7, 21, 100]
max_length: 512
truncation: head_tail
fairness:
  reliable_labels: ["2", "3", "5", "6", "8", "10", P1-1]
finetune:
  epochs: 3
  learning_rate: 2.0e-5
  batch_size: 8
  weight_decay: 0.01
  match: word_piece
  lambdas: [0.01, 0.05, 0.1, 0.5]
arms:
  baseline: {method: finetune}
  scm: {method: finetune, pairs: scm}
  shuffled: {method: finetune, pairs: shuffled}
  gender_pairs: {method: finetune, pairs: gender}
  ethnicity_pairs: {method: finetune, pairs: ethnicity}
  scm_weighted: {method: finetune, pairs: scm, instance_weighting: true}
  scm_standalone: {method: finetune, pairs: scm, match: standalone}
reference: baseline
explain:                            # as published; days on a CPU, so see `haspi-assets plan ecthr` first
  explainers: [kernel_shap_plain, kernel_shap, integrated_gradients, random]
  documents: 200
  coalitions: 512
  background: 10
  steps: 50
  baseline: zero
  gradient: norm
  top_fractions: [0.01, 0.05, 0.1]
