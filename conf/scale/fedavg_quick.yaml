# @package _global_
scaled_down: true
replay:
  seconds: 30
  skip:
    - arm=e10_b_all,e20_b_all,e10_b50,e20_b50,e10_b10,e20_b10
    - arm=e1_b_all,clients_1,clients_20,clients_50,clients_100
