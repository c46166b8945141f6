# @package _global_
scaled_down: true
rounds: 30
replay:
  seconds: 325
  grid:
    edges: [5, 25, 50]
