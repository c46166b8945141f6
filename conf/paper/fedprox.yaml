# @package _global_
# Li et al. (2020). docs/fedprox.md says which values are theirs and which we assume.
clients_per_round: 10
local_epochs: 20
batch_size: 10
pictures: false
fedprox:
  mu: 1
replay:
  arms:
    # Without stragglers there is nothing to drop, and FedAvg is FedProx with mu = 0.
    kept_0: ""
    proximal_0: algorithm=fedprox
    dropped_50: stragglers=0.5 keep_stragglers=false
    kept_50: stragglers=0.5
    proximal_50: stragglers=0.5 algorithm=fedprox
    dropped_90: stragglers=0.9 keep_stragglers=false
    kept_90: stragglers=0.9
    proximal_90: stragglers=0.9 algorithm=fedprox
