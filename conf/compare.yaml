defaults:
  - command
  - prediction_table
  - _self_
  - screening: none

metrics: []  # keys of metrics.json to show; empty is the main ones
images: false  # show draws and a flow's samples of your own data too. They may show patients.

# For tables of predictions, as in uq-eval.
reference: null
rows: test
skip_unscored: false

hydra:
  help:
    header: |
      Put runs and sweeps in one table and one page: the settings that differ, mean and spread over seeds, and curves.
      Runs on the same patients also get paired differences, with 95% intervals by patient.

      Examples:
        uq-compare SWEEP
        uq-compare RUN OTHER_RUN SWEEP metrics=[val/nll,test/brier] output_dir=RESULTS
        uq-compare FILE OTHER_FILE probability_column=score patient_column=id     any models' tables of predictions
