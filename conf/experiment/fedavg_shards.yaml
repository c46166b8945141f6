# @package _global_
# Tables 4 and 1, on clients of two shards. A run gets three times the paper's rounds at most.
defaults:
  - /paper/fedavg
  - override /model: mlp
  - override /partition: shards

experiment: fedavg_shards
replay:
  seconds: 160
  arms:
    e1_b_all: batch_size=600 rounds=5451
    e10_b_all: local_epochs=10 batch_size=600 rounds=3300
    e1_b50: batch_size=50 rounds=3549
    e20_b_all: local_epochs=20 batch_size=600 rounds=2871
    e1_b10: rounds=2493
    e10_b50: local_epochs=10 batch_size=50 rounds=2643
    e20_b50: local_epochs=20 batch_size=50 rounds=2505
    e10_b10: local_epochs=10 rounds=1491
    e20_b10: local_epochs=20 rounds=2214
    clients_1: clients_per_round=1 rounds=9825
    clients_20: clients_per_round=20 rounds=1857
    clients_50: clients_per_round=50 rounds=1329
    clients_100: clients_per_round=100 rounds=1140
  skip:
    - arm=e10_b_all,e20_b_all,e10_b50,e20_b50,e10_b10,e20_b10,clients_20,clients_50,clients_100
