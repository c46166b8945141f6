# @package _global_
# Figure 4: the 1,000 devices split among more and more edges, a quarter picked.
defaults:
  - /paper/trust
  - override /data: covid_xray
  - override /model: xray_cnn
  - override /partition: dirichlet
  - override /method: tdrft

experiment: exp6
edges: 5
share_per_round: 0.25
eval_every: 100
log_every: 10
pictures: false
replay:
  seconds: 660
  grid:
    edges: [5, 10, 25, 50]
  arms:
    tdrft: method=tdrft
    tdrf: method=tdrf
    drft: method=drft
    rr: method=rr
    rs: method=rs
