name: hatexplain-finetune
description: χ² fine-tuning of the tiny encoder at three learning rates. Choose among them on validation.
extends: hatexplain
encoders: [google/bert_uncased_L-2_H-128_A-2]
finetune: {objective: chi2, epochs: 2, batch_size: 16}
seeds: [42]
arms:
  pooled: null
  lr_2e-5: {method: finetune, learning_rate: 2.0e-5}
  lr_1e-4: {method: finetune, learning_rate: 1.0e-4}
  lr_5e-4: {method: finetune, learning_rate: 5.0e-4}
