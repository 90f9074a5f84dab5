title: Omniglot
dataset: omniglot

# As in MAML's release, an episode has as many queries as shots.
columns:
  5w1s: {ways: 5, shots: 1, queries: 1}
  5w5s: {ways: 5, shots: 5, queries: 5}
  20w1s: {ways: 20, shots: 1, queries: 1}
  20w5s: {ways: 20, shots: 5, queries: 5}

rows:
  [maml, fbm-maml, fbm-maml-after-norm, protonet, reptile, matchingnet, meta-sgd, mt-net, bilevel,
   fomaml, anil, imaml, relationnet]

budgets:
  paper: {episodes: 3000, validation_episodes: 600, validate_every: 500}
  short: {iterations: 3000, episodes: 3000}
  smoke: {iterations: 2, episodes: 2, validation_episodes: 2, recipe: {train: {meta_batch: 1}}}

tables:
  - title: FBM, Table 2
    source: Yang, Ren, Zhao and Li, "Calibrating CNNs for Few-Shot Meta Learning", Table 2
    note: >-
      The paper trains on 1,200 characters. The dataset omniglot has Vinyals' split of 1,028, nearly
      all of whose test alphabets are unseen; omniglot-shuffled splits by character, as MAML does.
    rows:
      - title: Neural Statistician
        backbone: Statistic
        published: {5w1s: "98.1", 5w5s: "99.5", 20w1s: "93.2", 20w5s: "98.1"}
      - title: Memory Module
        backbone: LSTM
        published: {5w1s: "98.4", 5w5s: "99.6", 20w1s: "95.0", 20w5s: "98.6"}
      - row: bilevel
        title: Hyper-representation
        note: &five The paper lists its backbone as Conv-5; the release has four convolutions.
        published: {5w1s: "98.6", 5w5s: "99.5", 20w1s: "95.5", 20w5s: "98.4"}
      - {row: mt-net, note: *five, published: {5w1s: 99.10 ± 0.30, 20w1s: 96.20 ± 0.40}}
      - title: SNAIL
        backbone: ResNet-12
        published: {5w1s: 99.07 ± 0.16, 5w5s: 99.78 ± 0.09, 20w1s: 97.64 ± 0.30, 20w5s: 99.26 ± 0.18}
      - row: matchingnet
        published: {5w1s: "98.1", 5w5s: "99.7", 20w1s: "93.8", 20w5s: "98.5"}
      - {row: protonet, published: {5w1s: "97.4", 5w5s: "99.7", 20w1s: "96.0", 20w5s: "98.9"}}
      - title: mAP-SSVM
        backbone: Conv-4
        published: {5w1s: "98.6", 5w5s: "99.6", 20w1s: "95.2", 20w5s: "98.6"}
      - title: MetaGAN + MAML
        backbone: Conv-4
        published: {5w1s: 99.10 ± 0.3, 5w5s: 99.70 ± 0.21, 20w1s: 96.40 ± 0.27, 20w5s: 98.90 ± 0.18}
      - row: meta-sgd
        published: {5w1s: 99.53 ± 0.26, 5w5s: 99.92 ± 0.09, 20w1s: 95.93 ± 0.38, 20w5s: 98.97 ± 0.20}
      - row: maml
        published: {5w1s: 98.70 ± 0.40, 5w5s: 99.90 ± 0.10, 20w1s: 95.80 ± 0.30, 20w5s: 98.90 ± 0.20}
      - row: fbm-maml
        published: {5w1s: 99.76 ± 0.25, 5w5s: 99.93 ± 0.05, 20w1s: 96.45 ± 0.36, 20w5s: 98.96 ± 0.14}
      - fbm-maml-after-norm
      - reptile
