# FC100's rows on MTL's ResNet-12, which share one pretraining. An iteration of theirs costs 13 of
# MAML's, so `short` is shorter here than in `fc100`.
title: FC100 on one pretrained ResNet-12
extends: fc100
keep: {rows: ['mtl*', 'fbm-mtl*']}

rows:
  simpleshot-resnet12:    # what the pretraining gives with no meta-learning
    method: mtl-no-hard-tasks
    title: SimpleShot, on MTL's pretraining
    wrappers: []
    head: null
    rule: centered-prototypes
    updates: []
    adapted: []
    steps: 0
    test_steps: null
    frozen: ['*']
    statistics: running
    train: {iterations: 500, meta_batch: 1, ways: 20, shots: 1, queries: 4, statistics: running}

budgets:
  short: {iterations: 500, pretrain_iterations: 2000, validation_episodes: 200, validate_every: 250}
