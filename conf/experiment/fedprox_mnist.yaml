# @package _global_
# MNIST on 1,000 clients of two digits each, with 0, 50 and 90% stragglers.
defaults:
  - /paper/fedprox
  - override /data: mnist_1000_clients
  - override /model: logistic

experiment: fedprox_mnist
rounds: 100
lr: 0.03
replay:
  seconds: 40
