# @package _global_
# Figure 3: wall-clock time of each phase. Figure 7: simulated time of a round.
defaults:
  - /paper/trust
  - override /data: covid_xray
  - override /model: xray_cnn
  - override /partition: dirichlet
  - override /method: tdrf

experiment: exp9
train: false
edges: 5
clients_per_edge: 50
clients_per_round: 10
eval_every: 100
log_every: 100
pictures: false
replay:
  seconds: 230
  grid:
    edges: [5, 50, 100]
    clients_per_edge: [50, 125, 200]
  arms:
    # Eleven rounds hold one transfer.
    phases: method=tdrft train=true rounds=11 timed=true edges=5,25,50
    tdrf: method=tdrf
    drf: method=drft
    rr: method=rr
    rs: method=rs
