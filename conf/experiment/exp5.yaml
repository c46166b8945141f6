# @package _global_
# Figure 2 and Table 1: five edges of 200 devices, 50 picked.
defaults:
  - /paper/trust
  - override /data: covid_xray
  - override /model: xray_cnn
  - override /partition: dirichlet
  - override /method: tdrft

experiment: exp5
edges: 5
clients_per_round: 50
replay:
  seconds: 220
  control_seconds: 370
  arms:
    tdrft: method=tdrft
    tdrf: method=tdrf
    drft: method=drft
    rr: method=rr
    rs: method=rs
  controls:
    pretrained_only: method=rs rounds=1 attack.share=1 attack.kinds=[free_ride]
    centralized: >-
      method=rs trust.enabled=false clients=1 edges=1 clients_per_round=1 rounds=25 eval_every=5
      fleet.limited=false attack.share=0
    # The rest are scaled down to two edges, and so are the two that they are measured against.
    small_tdrft: method=tdrft edges=2 clients_per_edge=200 eval_every=100 log_every=10
    small_rs: method=rs edges=2 clients_per_edge=200 eval_every=100 log_every=10
    random_without_trust: ${.small_rs} trust.enabled=false
    random_with_transfer: ${.small_rs} transfer.enabled=true
    greedy: ${.small_tdrft} selector=greedy
    oracle: ${.small_tdrft} trust.source=oracle
    shuffled_trust: ${.small_tdrft} trust.source=shuffled
    misbehaving_0: ${.small_tdrft} attack.share=0
    misbehaving_10: ${.small_tdrft} attack.share=0.1
    misbehaving_50: ${.small_tdrft} attack.share=0.5
    slow_recovery: ${.small_tdrft} trust.recovery=0.001
    always_bad: ${.small_tdrft} attack.always_bad=true
    always_bad_peers: ${.small_tdrft} attack.always_bad=true trust.baseline=peers
    stealthy: ${.small_tdrft} attack.stealthy=true
    transfer_by_own_loss: ${.small_tdrft} transfer.rule=own_loss
    transfer_by_average: ${.small_tdrft} transfer.rule=average
    side_64: ${.small_tdrft} data.side=64
