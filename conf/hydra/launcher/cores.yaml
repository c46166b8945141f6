# joblib, with as many jobs at once as there are cores to give them.
defaults:
  - joblib

n_jobs: ${parallel_jobs:${runtime},${timed}}
batch_size: "1"
