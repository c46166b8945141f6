# @package _global_
defaults:
  - trust_quick

rounds: 2000
replay:
  seconds: 25
  control_seconds: 30
