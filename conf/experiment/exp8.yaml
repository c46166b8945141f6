# @package _global_
# Figure 6: rewards. No selector here looks at the model, so no images are trained.
defaults:
  - /paper/trust
  - override /data: covid_xray
  - override /model: xray_cnn
  - override /partition: dirichlet
  - override /method: tdrf

experiment: exp8
train: false
clients_per_edge: 100
clients_per_round: 10
rounds: 10000
log_every: 200
replay:
  seconds: 45
  control_seconds: 60
  grid:
    clients_per_edge: [50, 75, 100, 125, 150]
  arms:
    tdrf: method=tdrf
    drf: method=drft
    rr: method=rr
    rs: method=rs
  controls:
    random_without_trust: method=rs trust.enabled=false
    greedy: method=tdrf selector=greedy
    untrained: method=tdrf dqn.episodes=0
    oracle: method=tdrf trust.source=oracle
    shuffled_trust: method=tdrf trust.source=shuffled
    misbehaving_0: method=tdrf attack.share=0
    misbehaving_10: method=tdrf attack.share=0.1
    misbehaving_50: method=tdrf attack.share=0.5
    slow_recovery: method=tdrf trust.recovery=0.001
    always_bad: method=tdrf attack.always_bad=true
    always_bad_peers: method=tdrf attack.always_bad=true trust.baseline=peers
    stealthy: method=tdrf attack.stealthy=true
