# @package _global_
# Centralized training: one client that holds everything, so that a round is an epoch.
defaults:
  - /paper/flamas
  - override /partition: replicated

experiment: exp1
runtime: simulation
clients: 1
rounds: 20
evaluate_clients: false
replay:
  seconds: 35
  arms:
    paper: ""
