# @package _global_
replay:
  seconds: 10000
  skip: []
