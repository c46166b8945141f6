# @package _global_
# McMahan et al. (2017). docs/fedavg.md says which values are theirs and which we assume.
data:
  standardize: false
clients: 100
clients_per_round: 10
batch_size: 10
stop_at: 0.97
pictures: false
replay:
  tune:
    # Steps of 10^(1/3). Trials start in the middle.
    lr: [0.001, 0.00215, 0.00464, 0.01, 0.0215, 0.0464, 0.1, 0.215, 0.464, 1, 2.15, 4.64, 10]
