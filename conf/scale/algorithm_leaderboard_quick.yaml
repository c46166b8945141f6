# @package _global_
scaled_down: true
rounds: 3
