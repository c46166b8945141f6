# @package _global_
defaults:
  - override /partition: auto

data:
  name: image_folder
  side: 32
