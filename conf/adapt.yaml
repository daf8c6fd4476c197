defaults:
  - command
  - _self_
  - data: table

checkpoint: ???
site: the local site  # its name, for the model card
cache: ${user_cache:}  # a probe's features are kept here, and shared with uq-eval
accelerator: auto
by: []  # columns of the label file, for each value of which the main metrics are given too
task:  # how to read the labels, for findings, numbers or masks; null is as in training
  uncertain: null
  empty: null
  decimal: null
  separator: null
  ignore: null
  smeared: null
screening:  # null is as in training
  prevalence: null  # among the people to be screened here
  eye_column: null
  visit_column: null

hydra:
  help:
    header: |
      Make a model for another site from its graded patients, without any of the first site's data.
      It corrects a probe's head, fits calibration and every rule again, and reports the old rules beside the new.
      A test split is left for uq-eval.

      Examples:
        uq-adapt checkpoint=RUN data=table data.images=FOLDER data.labels=FILE output_dir=LOCAL
        uq-adapt checkpoint=RUN data=table data.images=FOLDER data.labels=FILE 'data.label_map={0:no,1:yes}' site=Leeds
