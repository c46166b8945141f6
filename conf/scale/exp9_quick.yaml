# @package _global_
defaults:
  - trust_quick

replay:
  seconds: 60
  grid:
    edges: [5, 25]
    clients_per_edge: [50, 200]
  arms:
    phases: method=tdrft train=true rounds=11 timed=true
