# Methods that train nothing, so that every class can be a test class, and five are enough.
# For your own images: fewbench run pretrained --images DIR
title: Pretrained backbones
dataset: glyphs

columns:
  5w1s: {ways: 5, shots: 1, queries: 5, classes: all}
  5w5s: {ways: 5, shots: 5, queries: 5, classes: all}

rows: [pretrained-prototypes, pretrained-ridge, pretrained-logistic]

budgets:
  full: {episodes: 600}
  smoke: {episodes: 2}
