# @package _global_
# Tables 4 and 1, on IID clients. A run gets three times the paper's rounds at most.
defaults:
  - /paper/fedavg
  - override /model: mlp
  - override /partition: iid

experiment: fedavg_iid
replay:
  seconds: 600
  arms:
    e1_b_all: batch_size=600 rounds=4404
    e10_b_all: local_epochs=10 batch_size=600 rounds=468
    e1_b50: batch_size=50 rounds=432
    e20_b_all: local_epochs=20 batch_size=600 rounds=276
    e1_b10: rounds=276
    e10_b50: local_epochs=10 batch_size=50 rounds=135
    e20_b50: local_epochs=20 batch_size=50 rounds=117
    e10_b10: local_epochs=10 rounds=102
    e20_b10: local_epochs=20 rounds=96
    clients_1: clients_per_round=1 rounds=948
    clients_20: clients_per_round=20 rounds=231
    clients_50: clients_per_round=50 rounds=225
    clients_100: clients_per_round=100 rounds=210
  control_seconds: 10
  controls:
    rate_0.1: lr=0.1 rounds=276
    standardized_rate_0.1: lr=0.1 rounds=276 data.standardize=true
