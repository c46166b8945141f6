# @package _global_
defaults:
  - trust_quick

rounds: 11
replay:
  seconds: 60
  grid:
    edges: [10]
