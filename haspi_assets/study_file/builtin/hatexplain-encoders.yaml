name: hatexplain-encoders
description: >-
  The five arms that haspi publishes on HateXplain (Mathew et al. 2021; labelled by crowd workers). The three large
  encoders are gated on the hub and need a GPU. Choose what to build with --arm.
extends: hatexplain
encoders: [google-bert/bert-base-uncased]
seeds: [42]
arms:
  linear: null
  pooled: null
  bert: {method: frozen, head: mean}
  bert_finetuned: {method: finetune, objective: chi2, epochs: 2, learning_rate: 2.0e-5, batch_size: 16}
  llama_7b: {method: frozen, head: mean, encoders: [meta-llama/Llama-2-7b-hf]}
  gemma_12b: {method: frozen, head: mean, encoders: [google/gemma-4-12B]}
  gemma_31b: {method: frozen, head: mean, encoders: [google/gemma-4-31B]}
reference: bert
