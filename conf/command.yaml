# What every command shares. Hydra itself writes nothing but a sweep's multirun.yaml.
defaults:
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - _self_

output_dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
imports: []  # your own modules, by name or as .py files, whose classes a model file uses
workers: null  # processes that read batches ahead; null is none on a CPU, and up to 8 beside a GPU

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output_dir}
    subdir: ${hydra.job.num}
  help:
    template: |
      ${hydra.help.header}
      Settings are changed with key=value. Add --cfg job to a command to see all of its settings.
