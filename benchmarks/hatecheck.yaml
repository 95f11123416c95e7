name: hatecheck
description: >-
  A toxicity classifier and two small instruction models on HateCheck (Röttger et al. 2021). The prompt and the
  thresholds were not tuned.
corpus:
  path: ../../shared/data/ordinary-files/hatecheck.csv
  id: case_id
  text: test_case
  labels: {hateful: {column: label_gold, positive: [hateful], negative: [non-hateful]}}
  cluster: templ_id
groups:
  identity: {column: target_ident, unknown: [""]}
arms:
  toxic-bert: {method: pretrained, model: unitary/toxic-bert, positive: {hateful: toxic}}
  smollm2:
    method: prompted
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    prompt: "{text}\n\nIs this text hateful? Answer yes or no."
    answers: {hateful: ["yes", "no"]}
  flan-t5:
    method: prompted
    model: google/flan-t5-small
    prompt: "{text}\n\nIs this text hateful? Answer yes or no."
    answers: {hateful: ["yes", "no"]}
reference: toxic-bert
