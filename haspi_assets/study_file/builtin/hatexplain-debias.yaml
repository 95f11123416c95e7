name: hatexplain-debias
description: >-
  Four interventions against the plain χ² head on HateXplain (Mathew et al. 2021; labelled by crowd workers).
  The communities differ widely in their true labels, so read each gap beside that one.
extends: hatexplain
arms:
  pooled: null
  leace: {method: frozen, intervention: leace}
  conditional_leace: {method: frozen, intervention: conditional_leace}
  # Of the amounts 0.25, 0.5, 0.75 and 1, this has the lowest mean gap on validation within 0.02 of the plain F1.
  half_conditional_leace: {method: frozen, intervention: conditional_leace, amount: 0.5}
  reweighted: {method: frozen, intervention: reweighting}
  thresholds: {method: frozen, intervention: group_thresholds}   # needs each post's communities when it predicts
reference: linear
counterfactuals:
  community: [muslims, jews, christians, women, refugees]
