# @package _global_
scaled_down: true
rounds: 20
replay:
  seconds: 200
