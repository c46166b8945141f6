# joblib, with as many jobs at once as there are cores, or GPUs, to give them.
defaults:
  - joblib

n_jobs: ${parallel_jobs:}
batch_size: "1"
