# @package _global_
scaled_down: true
rounds: 20
replay:
  seconds: 250
  grid:
    edges: [10, 30]
    clients_per_edge: [50, 150]
