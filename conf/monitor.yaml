defaults:
  - command
  - _self_
  - screening: none

results: ???  # folders or files of uq-predict, uq-eval or an export, or any model's tables, in order of time
checkpoint: null  # the model's run, whose calibration patients the results are held against
reference: null  # in their place: results from a time that you trust; or for any model, a table like the others
false_alarms: 0.01  # the chance of ever raising an alarm if nothing changes
labels: null  # labels that have come back: a table of patients or images, with their grade or yes and no
label_map: null  # from that table's own scale, as in 'label_map={0:no,1:yes}'
label_column: null  # the header of the labels: of any model's tables, or with a checkpoint of labels=

# For any model's tables, as in uq-eval. screening=sensitivity sets its threshold on the reference.
probability_column: null
logit_column: null
classes:
  _target_: uq_lightning.data.Classes
  names: []
  ordered: false

hydra:
  help:
    header: |
      Watch results as they accumulate, and write one page. The exit status is 3 once they have changed.

      Examples:
        uq-monitor checkpoint=RUN results=[JANUARY,FEBRUARY] output_dir=MONITOR
        uq-monitor checkpoint=RUN results=FOLDER labels=FILE       every call under a folder, and sensitivity
        uq-monitor reference=FILE results=[FILE,FILE] probability_column=score     any model's scores
