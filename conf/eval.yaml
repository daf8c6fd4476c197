defaults:
  - command
  - prediction_table
  - _self_
  - data: null
  - screening: null
  - corruptions: simple
  - evaluations: []
  - inference: default

checkpoint: ???
predictions: null  # in its place: a table of any model's output, with a label column and a p_<class> column for each class
skip_unscored: false  # of predictions= without screening=: leave out the rows that have no score
reference: null  # of predictions=: a table like it, on which screening= sets its threshold
cache: ${user_cache:}
rows: test  # of data that has splits: test, val, calibration, train or all
keep_seen: false  # also score images that the model has learnt from, and their patients' others
radii: []  # for evaluations=certified or attacks; empty is 0, sigma and twice sigma
task:  # how to read the labels of data=, for findings, numbers or masks; null is as in training
  uncertain: null
  empty: null
  decimal: null
  separator: null
  ignore: null
  smeared: null
screening:  # for a model's own rule, where null is as in training; predictions= takes screening=sensitivity
  prevalence: null  # among the people to be screened here
  eye_column: null
  visit_column: null
by: []  # columns of the label file, for each value or band of which the main metrics are given too
repeat: true  # run the evaluations that the model was first tested with, besides any that are named here

trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1

hydra:
  help:
    header: |
      Test a saved model, and write its metrics, predictions and report. Nothing is fitted.

      Examples:
        uq-eval checkpoint=RUN/model.pt                            the test split of its own data
        uq-eval checkpoint=RUN/model.pt data=table data.images=FOLDER data.labels=FILE
        uq-eval checkpoint=RUN/model.pt data=table ... 'data.label_map={NPDR:2,PDR:4}' screening.prevalence=0.1
        uq-eval checkpoint=RUN/model.pt data=folder data.images=FOLDER output_dir=RESULTS trainer.devices=2
        uq-eval checkpoint=RUN/model.pt evaluations=[certified,attacks] sigma=0.25 radii=[0,0.25,0.5]
        uq-eval checkpoint=RUN/model.pt evaluations=shift corruptions=standard
        uq-eval checkpoint=RUN/model.pt evaluations=unfamiliar evaluations.unfamiliar.images=FOLDER
        uq-eval checkpoint=RUN/model.pt by=[site,sex]              the main metrics for each subgroup
        uq-eval predictions=FILE                                   from label and p_<class> columns alone
        uq-eval predictions=FILE label_column=malignant probability_column=score screening=sensitivity reference=FILE

      A label file's test rows are used, or all rows where it has no split column. rows=val or rows=all chooses others.
