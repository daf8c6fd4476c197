# Optuna's TPE, with pip install 'uq-lightning[optuna]'. It is seeded, so the same command resumes the same search.
defaults: [optuna, _self_]
sampler:
  seed: 0
max_failure_rate: 0.5  # of each round of n_jobs
