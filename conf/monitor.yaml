defaults:
  - command
  - prediction_table
  - _self_
  - screening: none

results: ???  # folders or files of uq-predict, uq-eval or an export, or any model's tables, in order of time
skip: null  # tables in those folders to leave out: a name, a pattern such as 'notes*', or a list
checkpoint: null  # the model's run, whose calibration patients the results are held against
reference: null  # in their place: results from a time that you trust; or for any model, a table like the others
false_alarms: 0.01  # the chance of ever raising an alarm if nothing changes
labels: null  # labels that have come back: a table of patients or images, with their grade or yes and no
label_map: null  # from that table's own scale, as in 'label_map={0:no,1:yes}'
skip_unmatched: false  # leave out the labels that belong to no result

hydra:
  help:
    header: |
      Watch results as they accumulate, and write one page. The exit status is 3 once they have changed.

      Examples:
        uq-monitor checkpoint=RUN results=[JANUARY,FEBRUARY] output_dir=MONITOR
        uq-monitor checkpoint=RUN results=FOLDER labels=FILE       every call under a folder, and sensitivity
        uq-monitor reference=FILE results=[FILE,FILE] probability_column=score     any model's scores
