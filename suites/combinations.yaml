# Methods that no paper has, made of the same parts with no code.
title: Combinations
dataset: fc100

columns:
  5w1s: {ways: 5, shots: 1, queries: 15}

rows:
  fbm-maml:
  lcc:
  fbm-lcc:
    method: lcc
    title: FBM + LCC
    wrappers: [calibration]
    updates: [learned-decay, gates, learned-rates]
  mtl:
  lcc-mtl:
    method: mtl
    title: LCC + MTL
    updates: [learned-decay, {name: learned-rates, lr: 1e-3}]
    combiner: weighted
    test_steps: null
    train: {lrs: {"*.rates": 1e-4, "*.decays": 1e-5, combiner.weights: 1e-4}}

budgets:
  paper: {episodes: 600, validation_episodes: 600, validate_every: 500}
  short: {iterations: 6000, pretrain_iterations: 6000, validation_episodes: 300, recipe: {image_size: null}}
  smoke:                  # only shows that every cell runs
    iterations: 2
    pretrain_iterations: 2
    episodes: 2
    validation_episodes: 2
    validate_every: 1
    recipe: {image_size: 32, train: {meta_batch: 1, queries: 2}}
