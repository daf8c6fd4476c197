defaults:
  - command
  - _self_

metrics: []  # keys of metrics.json to show; empty is the main ones

hydra:
  help:
    header: |
      Put runs and sweeps in one table and one page: the settings that differ, mean and spread over seeds, and curves.
      Runs on the same patients also get paired differences, with 95% intervals by patient.

      Examples:
        uq-compare SWEEP
        uq-compare RUN OTHER_RUN SWEEP metrics=[val/nll,test/brier] output_dir=RESULTS
