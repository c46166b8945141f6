# @package _global_
model:
  _target_: fedreplay.models.mlp_bn
clients: null
batch_size: 16
data:
  train_samples: null
  validation_share: 0.25  # a tenth would leave 49 patients to tune on
