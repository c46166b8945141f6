# @package _global_
# Ogier du Terrail et al. (2022). All values are from their code; see docs/flamby.md.
defaults:
  - override /data: heart_disease
  - override /model: logistic

experiment: flamby_heart
data:
  validation_share: 0
rounds: 15
local_steps: 100
batch_size: 4
lr: 0.001
pictures: false
fedadam: {lr: 0.01, beta2: 0.999, tau: 1.0e-8}
fedyogi: {lr: 0.01, beta2: 0.999, tau: 1.0e-8}
fedadagrad: {lr: 0.316228, tau: 1.0e-8}
replay:
  seconds: 15
  control_seconds: 5
  arms:
    # One round, since the optimizer starts anew in each.
    centralized: >-
      algorithm=centralized data.scaling=pooled optimizer=adam rounds=1 local_steps=null
      local_epochs=50
    fedavg: ""
    fedprox: algorithm=fedprox fedprox.mu=0.01
    scaffold: algorithm=scaffold
    fedadam: aggregator=fedadam lr=0.01
    fedyogi: aggregator=fedyogi lr=0.003162
    fedadagrad: aggregator=fedadagrad lr=0.003162
    cleveland: >-
      partition=fedreplay.experiments.flamby.hospitals.only +partition.hospital=0
      optimizer=adam rounds=1 local_steps=null local_epochs=50
    hungary: >-
      partition=fedreplay.experiments.flamby.hospitals.only +partition.hospital=1
      optimizer=adam rounds=1 local_steps=null local_epochs=50
    switzerland: >-
      partition=fedreplay.experiments.flamby.hospitals.only +partition.hospital=2
      optimizer=adam rounds=1 local_steps=null local_epochs=50
    long_beach: >-
      partition=fedreplay.experiments.flamby.hospitals.only +partition.hospital=3
      optimizer=adam rounds=1 local_steps=null local_epochs=50
  controls:
    fedavg_at_fedadams_rate: lr=0.01
    weighted_scaffold: algorithm=fedreplay.experiments.flamby.weighted_scaffold.WeightedScaffold
    fedavg_own_scale: data.scaling=own
    centralized_hospitals_scale: >-
      algorithm=centralized optimizer=adam rounds=1 local_steps=null local_epochs=50
    centralized_own_scale: ${.centralized_hospitals_scale} data.scaling=own
