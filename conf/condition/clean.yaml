# @package _global_
defaults:
  - override /partition: auto

condition: clean
partition:
  size_sigma: 0
fleet:
  limited: false
  availability: 1
attack:
  share: 0
