# @package _global_
# More local epochs between two averages.
defaults:
  - /paper/flamas
  - override /partition: replicated

experiment: exp3
rounds: 4
replay:
  seconds: 95
  arms:
    local_epochs_1: local_epochs=1
    local_epochs_2: local_epochs=2
    local_epochs_5: local_epochs=5
