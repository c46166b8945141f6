# @package _global_
defaults:
  - override /partition: natural
  - override /model: logistic

data:
  name: fedreplay.experiments.fedprox.digits.load
