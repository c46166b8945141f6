# @package _global_
defaults:
  - fedavg_quick

stop_at: 0.9
