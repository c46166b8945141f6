# @package _global_
defaults:
  - trust_quick

rounds: 11
replay:
  seconds: 70
  grid:
    edges: [5, 10]
