name: movie-reviews
description: >-
  Long film reviews (Pang and Lee 2004), with the passages that justify each label (Zaidan, Eisner and Piatko 2007).
corpus:
  path: ../../shared/data/movie-reviews/reviews.jsonl
  id: id
  text: text
  split: split
  classes: sentiment
  rationales: {column: spans}
encoders: [sentence-transformers/all-MiniLM-L6-v2]
max_length: 256
seeds: [42]
arms:
  linear: {method: frozen, head: mean, components: 128}
  pooled: {method: frozen, head: attention}
explain: {documents: 4}
