# A first table in a minute or two on a laptop, with no download. The networks are small and the
# runs short, so its figures say nothing about the papers'.
title: Quickstart
dataset: glyphs

columns:
  5w1s: {ways: 5, shots: 1, queries: 5}

rows:
  maml: &maml
    updates: {sgd: {lr: 0.08}}
    steps: 1
    test_steps: 3
  fbm-maml: *maml
  lcc:
    updates: {learned-rates: {lr: 0.08}}
    steps: 2
  protonet:
    train: {ways: 12, schedule: {shape: constant}}

budgets:
  quick:
    iterations: 300
    episodes: 400
    validation_episodes: 96
    <<: &small
      backbones: {conv4: {filters: 16}}
      recipe: {train: {lr: 5e-3}}
  smoke: {iterations: 4, episodes: 10, validation_episodes: 10, <<: *small}
