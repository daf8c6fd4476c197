# Optuna's TPE, with pip install 'uq-lightning[optuna]'. The same command resumes the same search.
defaults: [optuna, _self_]
sampler:
  _target_: uq_lightning.cli.search.ResumableTPE
  seed: 0
max_failure_rate: 0.5  # of each round of n_jobs
