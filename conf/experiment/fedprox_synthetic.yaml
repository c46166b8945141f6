# @package _global_
# Synthetic(1, 1), with 0, 50 and 90% stragglers.
defaults:
  - /paper/fedprox
  - override /data: synthetic
  - override /model: logistic

experiment: fedprox_synthetic
rounds: 200
lr: 0.01
replay:
  seconds: 30
