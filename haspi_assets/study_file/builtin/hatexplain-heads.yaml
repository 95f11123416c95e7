name: hatexplain-heads
description: Every learned head against the mean χ² head, on HateXplain (Mathew et al. 2021; labelled by crowd workers).
extends: hatexplain
arms:
  pooled: null
  attention: {method: frozen, head: attention}
  discounted: {method: frozen, head: discounted}
  additive: {method: frozen, head: additive}
  bilinear: {method: frozen, head: bilinear}
  mlp: {method: frozen, head: mlp}
  iq_learn: {method: frozen, head: iq_learn, encoders: [distilbert/distilgpt2], epochs: 2}
reference: linear
