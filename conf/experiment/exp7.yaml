# @package _global_
# Figure 5: each edge draws 50 to 150 of the devices, and picks 10.
defaults:
  - /paper/trust
  - override /data: covid_xray
  - override /model: xray_cnn
  - override /partition: dirichlet
  - override /method: tdrft

experiment: exp7
edges: 10
clients_per_edge: 50
clients_per_round: 10
rounds: 1000
eval_every: 250
log_every: 50
pictures: false
replay:
  seconds: 5400
  grid:
    edges: [10, 20, 30, 40, 50]
    clients_per_edge: [50, 150]
  # Without transfer the edges are independent, so 10 of them stand for 50.
  skip:
    - edges=20,30,40,50 clients_per_edge=50
    - arm=tdrf,rr,rs edges=20,30,40,50
    - arm=drft edges=20,30,40
  arms:
    tdrft: method=tdrft
    tdrf: method=tdrf
    drft: method=drft
    rr: method=rr
    rs: method=rs
