# @package _global_
model:
  _target_: fedreplay.models.char_lstm
clients: null
rounds: 30
batch_size: 4
eval_every: 10
data:
  train_samples: null
