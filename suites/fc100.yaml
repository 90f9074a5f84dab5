title: FC100
dataset: fc100

columns:
  5w1s: {ways: 5, shots: 1, queries: 15}
  5w5s: {ways: 5, shots: 5, queries: 15}
  5w10s: {ways: 5, shots: 10, queries: 15}

rows:
  [maml, fbm-maml, fbm-maml-after-norm, lcc, maml++, lcc++,
   mtl, mtl-no-hard-tasks, fbm-mtl, fbm-mtl-after-norm,
   protonet, reptile, fomaml, imaml, protonet-resnet12, tadam, metaoptnet-svm,
   anil, meta-sgd, l2f, alfa, matchingnet, relationnet, r2-d2, baseline, baseline++, simpleshot]

budgets:
  paper: {episodes: 600, validation_episodes: 600, validate_every: 500}
  short:
    iterations: 6000
    pretrain_iterations: 6000
    validation_episodes: 300
    recipe: {image_size: null}  # MTL's rows stay at 32 px
  smoke:                  # only shows that every cell runs
    iterations: 2
    pretrain_iterations: 2
    episodes: 2
    validation_episodes: 2
    validate_every: 1
    recipe: {image_size: 32, test_steps: 2, train: {meta_batch: 1, queries: 2}}

tables:
  - title: FBM, Table 4
    source: Yang, Ren, Zhao and Li, "Calibrating CNNs for Few-Shot Meta Learning", Table 4
    columns: [5w1s, 5w5s]
    rows:
      - row: protonet
        published: {5w1s: 35.3 ± 0.6, 5w5s: 48.6 ± 0.6}
        note: The paper takes these from the TADAM paper.
      - {row: maml, published: {5w1s: 38.1 ± 1.7, 5w5s: 50.4 ± 1.0}}
      - fbm-maml
      - fbm-maml-after-norm
      - {row: fomaml, published: {5w1s: 37.7 ± 1.9, 5w5s: 49.1 ± 1.0}}
      - {row: imaml, published: {5w1s: 38.4 ± 1.7, 5w5s: 49.4 ± 0.8}}
      - {row: reptile, published: {5w1s: 38.4 ± 1.9, 5w5s: 50.5 ± 0.9}}
      - {title: META-RKHS, backbone: Conv-4, published: {5w1s: 41.2 ± 2.2, 5w5s: 51.5 ± 0.9}}
      - row: protonet-resnet12
        published: {5w1s: 37.5 ± 0.6, 5w5s: 52.5 ± 0.6}
        note: The paper takes these from the MetaOptNet paper.
      - {row: tadam, published: {5w1s: 40.1 ± 0.4, 5w5s: 56.1 ± 0.4}}
      - row: metaoptnet-svm
        published: {5w1s: 41.1 ± 0.6, 5w5s: 55.5 ± 0.6}
        note: Its ResNet-12 is wider (64, 160, 320, 640), and trained with augmentation.
      - row: mtl-no-hard-tasks
        published: {5w1s: 43.7 ± 1.8, 5w5s: 55.4 ± 0.9}
        note: &mtl >-
          MTL has 43.7 and 55.4 in the FBM paper, and 45.1 and 57.6 in the LCC paper. As on
          miniImageNet, we read the first as without hard tasks, and the second as with them.
      - {row: fbm-mtl, published: {5w1s: 44.8 ± 1.9, 5w5s: 57.0 ± 1.0}}
      - fbm-mtl-after-norm

  - title: LCC, Table 2
    source: Liu et al., "Learning to Customize and Combine Neural Networks for Few-Shot Learning", Table 2
    rows:
      - row: tadam
        published: {5w1s: 40.1 ± 0.4, 5w5s: 56.1 ± 0.4, 5w10s: 61.5 ± 0.5}
        note: TADAM's own paper has 61.6 for 10 shots.
      - row: mtl
        published: {5w1s: 45.1 ± 1.8, 5w5s: 57.6 ± 0.9, 5w10s: 63.4 ± 0.8}
        note: *mtl
      - row: maml
        published: {5w1s: 38.1 ± 1.7, 5w5s: 50.4 ± 1.0, 5w10s: 56.2 ± 0.8}
        note: The paper takes these from the MTL paper.
      - row: maml++
        published: {5w1s: 38.7 ± 0.4, 5w5s: 52.9 ± 0.4, 5w10s: 58.8 ± 0.4}
        note: The paper's own run of the public code.
      - {row: lcc, published: {5w1s: 40.6 ± 1.8, 5w5s: 52.7 ± 0.9, 5w10s: 56.9 ± 0.8}}
      - {row: lcc++, published: {5w1s: 39.7 ± 0.4, 5w5s: 55.2 ± 0.4, 5w10s: 60.9 ± 0.4}}
