title: miniImageNet
dataset: miniimagenet

columns:
  5w1s: {ways: 5, shots: 1, queries: 15}
  5w5s: {ways: 5, shots: 5, queries: 15}

rows:
  [maml, fbm-maml, fbm-maml-after-norm, lcc, maml++, lcc++,
   mtl, mtl-no-hard-tasks, fbm-mtl, fbm-mtl-after-norm,
   protonet, reptile, matchingnet, relationnet, meta-sgd, bilevel, baseline++, tadam,
   l2f-resnet12, alfa-resnet12,
   fomaml, anil, imaml, mt-net, l2f, alfa, r2-d2, metaoptnet-svm, baseline, simpleshot]

budgets:
  paper: {episodes: 600, validation_episodes: 600, validate_every: 500}
  short: {iterations: 1000, pretrain_iterations: 1000, validation_episodes: 200}
  smoke:                  # only shows that every cell runs
    iterations: 2
    pretrain_iterations: 2
    episodes: 2
    validation_episodes: 2
    validate_every: 1
    recipe: {image_size: 32, test_steps: 2, train: {meta_batch: 1, queries: 2}}

tables:
  - title: FBM, Table 3
    source: Yang, Ren, Zhao and Li, "Calibrating CNNs for Few-Shot Meta Learning", Table 3
    rows:
      - row: matchingnet
        published: {5w1s: 43.56 ± 0.84, 5w5s: 55.31 ± 0.73}
        note: &swap The two papers swap the 1-shot figures of Matching Networks and Meta-LSTM.
      - title: Meta-LSTM
        backbone: Conv-4
        published: {5w1s: 43.44 ± 0.77, 5w5s: 60.60 ± 0.71}
        note: *swap
      - {title: mAP-SSVM, backbone: Conv-4, published: {5w1s: 50.32 ± 0.80, 5w5s: 63.94 ± 0.72}}
      - row: reptile
        published: {5w1s: 49.70 ± 1.83, 5w5s: 65.91 ± 0.84}
        note: The paper takes these from the META-RKHS paper.
      - title: PLATIPUS
        backbone: Conv-4
        published: {5w1s: 50.13 ± 1.86}
        note: Misprinted as FLATIPUS.
      - {title: Hier-MAML, backbone: Conv-4, published: {5w1s: 49.40 ± 1.83}}
      - row: meta-sgd
        published: {5w1s: 49.10 ± 1.87, 5w5s: 64.05 ± 0.84}
        note: The paper's own rerun.
      - row: maml
        published: {5w1s: 48.70 ± 1.84, 5w5s: 63.11 ± 0.92}
        note: &interval MAML's 1-shot interval is 1.84 in the FBM paper and 1.75 in the LCC paper.
      - {row: fbm-maml, published: {5w1s: 50.62 ± 1.79, 5w5s: 64.78 ± 0.35}}
      - fbm-maml-after-norm
      - {title: SNAIL, backbone: ResNet-12, published: {5w1s: 55.71 ± 0.99, 5w5s: 68.88 ± 0.92}}
      - row: l2f-resnet12
        published: {5w1s: 57.48 ± 0.49, 5w5s: 74.68 ± 0.43}
        note: The paper takes these from the ALFA paper, and its text credits 57.48 to MTL.
      - {row: tadam, published: {5w1s: 58.50 ± 0.30, 5w5s: 76.70 ± 0.30}}
      - {row: alfa-resnet12, published: {5w1s: 59.74 ± 0.49, 5w5s: 77.96 ± 0.41}}
      - row: mtl-no-hard-tasks
        published: {5w1s: 60.20 ± 1.80, 5w5s: 74.30 ± 0.90}
        note: &mtl The FBM paper quotes MTL without hard tasks (60.2, 74.3), and the LCC paper with them (61.2, 75.5).
      - row: fbm-mtl
        published: {5w1s: 61.41 ± 1.87, 5w5s: 76.11 ± 0.92}
        note: The paper's text says 61.38 for 1 shot.
      - fbm-mtl-after-norm

  - title: LCC, Table 1
    source: Liu et al., "Learning to Customize and Combine Neural Networks for Few-Shot Learning", Table 1
    note: MTL, LEO and PFA are pretrained on many-shot classification, and TADAM is co-trained on it.
    rows:
      - {row: tadam, published: {5w1s: 58.5 ± 0.3, 5w5s: 76.7 ± 0.3}}
      - {row: mtl, published: {5w1s: 61.2 ± 1.8, 5w5s: 75.5 ± 0.8}, note: *mtl}
      - {title: LEO, backbone: WRN-28, published: {5w1s: 61.76 ± 0.08, 5w5s: 77.59 ± 0.12}}
      - {title: PFA, backbone: WRN-28, published: {5w1s: 59.60 ± 0.41, 5w5s: 73.74 ± 0.19}}
      - row: matchingnet
        published: {5w1s: 43.44 ± 0.77, 5w5s: 55.31 ± 0.73}
        note: *swap
      - {row: protonet, published: {5w1s: 49.42 ± 0.78, 5w5s: 68.20 ± 0.66}}
      - title: Meta-LSTM
        backbone: Conv-4
        published: {5w1s: 43.56 ± 0.84, 5w5s: 60.60 ± 0.71}
        note: *swap
      - row: bilevel
        published: {5w1s: 50.54 ± 0.85, 5w5s: 64.53 ± 0.68}
        note: The paper lists its backbone as Conv-4; the release's is a ResNet.
      - {row: relationnet, title: CompareNets (Relation Network), published: {5w1s: 50.44 ± 0.82, 5w5s: 65.32 ± 0.70}}
      - {title: LLAMA, backbone: Conv-4, published: {5w1s: 49.40 ± 1.83}}
      - {row: baseline++, published: {5w1s: 48.24 ± 0.75, 5w5s: 66.43 ± 0.63}}
      - {row: maml, published: {5w1s: 48.70 ± 1.75, 5w5s: 63.11 ± 0.92}, note: *interval}
      - {row: maml++, published: {5w1s: 52.15 ± 0.26, 5w5s: 68.32 ± 0.44}}
      - {row: lcc, published: {5w1s: 54.0 ± 1.8, 5w5s: 65.8 ± 0.9}}
      - {row: lcc++, published: {5w1s: 54.6 ± 0.4, 5w5s: 71.1 ± 0.4}}
