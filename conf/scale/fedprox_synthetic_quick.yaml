# @package _global_
scaled_down: true
rounds: 30
replay:
  seconds: 20
