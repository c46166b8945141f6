# @package _global_
# Three agents, one local epoch. Judged after the paper's five rounds; ten show when 90% is passed.
defaults:
  - /paper/flamas
  - override /partition: replicated

experiment: exp2
rounds: 10
inspect_round: 5
replay:
  seconds: 35
  control_seconds: 200
  arms:
    paper: ""
  controls:
    momentum_0: momentum=0 rounds=5
    momentum_0.9: momentum=0.9 rounds=5
    authors_optimizer: batch_size=3 lr=0.01 rounds=5 runtime=simulation
    disjoint_thirds: partition=iid rounds=5
    centralized_same_samples: clients=1 local_epochs=3 rounds=5 runtime=simulation
    client_leaves: churn.leave=[0,0,3] rounds=5
    clients_1: clients=1 rounds=5
    clients_5: clients=5 rounds=5
    clients_10: clients=10 rounds=5
