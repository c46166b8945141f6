# @package _global_
# What every algorithm on the leaderboard is given. Each one's rate is tuned; see docs/leaderboard.md.
defaults:
  - override /data: fashion_mnist
  - override /model: lenet_bn

experiment: algorithm_leaderboard
clients: 20
rounds: 20
batch_size: 32
eval_every: 5
pictures: false
data:
  train_samples: 10000
