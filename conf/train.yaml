defaults:
  - command
  - _self_
  - network: timm
  - preprocessing: resize
  - augmentation: gentle
  - sampler: shuffled
  - optimizer: adamw
  - schedule: cosine
  - monitor: nll
  - perturbation: none  # it may keep the last weights, whichever monitor an experiment picks
  - randomness: none  # so may this, and pick a schedule
  - solver: null
  - margin: null
  - predictor: augmentation
  - corruptions: simple
  - calibration: temperature
  - referral: rate
  - sets: none
  - familiarity: distance  # unless the network has no features
  - screening: none
  - callbacks: [calibration, augmentation]
  - evaluations: [discrimination, onsets, calibration, referral, sets, examples]
  - inference: default
  - trainer: default
  - logger: csv
  - data: digits
  - model: classifier  # it may pick other options for the groups above
  - task: multiclass  # so may this
  - study: null  # a sweep over `variant`, on the data, network and training that the other settings give
  # An experiment picks whole options, and sets only keys that all of a group's options have. A user can then swap any.
  - experiment: null
  - variant: null  # one job of a study

name: null  # of the run, in a comparison and in W&B; a sweep adds the settings that it varies
seed: 0
batch_size: 32  # for each process
sigma: 0.25  # of the Gaussian noise in smoothing, noise training and certificates, on pixels in [0, 1]
radii: []  # at which robustness is reported; empty is 0, sigma and twice sigma
checkpoint: null  # a model.pt to start from, with its network, classes and preprocessing; see also model=refit
teacher: null  # see model=heat
keep_seen: false  # also test and calibrate on images that are identical to ones that the model learns from
by: []  # columns of the label file, for each value of which the main metrics are given too
cache: ${user_cache:}  # where preprocessed images and a probe's features are kept; null for nowhere
max_blank: 0.2  # the largest share of nearly black or white images that is trained on; a model refers them all

# Shares for the splits that the data does not give. A patient is never divided.
split:
  _target_: uq_lightning.data.Splitting
  test: 0.2  # of the test_from patients
  test_from: train  # or val
  val: 0.2  # of the remaining training patients
  calibration: 0.5  # of the validation patients
  seed: 0
  folds: null  # cross-validate by patient, in place of one test split
  fold: null  # run this fold alone, as one job of a sweep
  fold_column: null  # the label file's own folds; null recognises a column called fold
  stratum: auto  # which of a patient's labels is balanced: rarest, highest (auto for grades) or mean (auto for numbers)

classes:
  _target_: uq_lightning.data.Classes
  names: []  # in order; read from the labels if empty
  ordered: false  # whether they are grades of one scale
  onsets: []  # for grades, each k for which "grade k or worse" is scored
  titles: []  # what the report calls them, such as [None,Mild,Moderate]

# Fitted on held-out patients after training, in this order, and before familiarity and screening.
posthoc:
  - ${calibration}
  - ${referral}
  - ${sets}

hydra:
  callbacks:
    check_jobs:
      _target_: uq_lightning.cli.sweep.CheckJobs
    compare_jobs:
      _target_: uq_lightning.cli.sweep.CompareJobs
  help:
    header: |
      Train a model, fit its calibration and referral rule, test it, and write a report.

      Examples:
        uq-train experiment=digits
        uq-train experiment=fundus_screening data.images=FOLDER data.labels=FILE    a decision for each patient
        uq-train model=probe data=table data.images=FOLDER data.labels=FILE split.folds=5
        uq-train experiment=fundus data.images=FOLDER data.labels=FILE
        uq-train data=folder data.images=FOLDER                    one subfolder for each class
        uq-train experiment=digits output_dir=RUN seed=1 trainer.max_steps=1000 trainer.devices=2
        uq-train experiment=digits referral=error_bound referral.error=0.05 logger=wandb
        uq-train experiment=digits_heat checkpoint=RUN/model.pt    smooth a trained model, and certify it
        uq-train model=refit checkpoint=RUN calibration=shift_many sets=threshold    change those steps, keep the rest
        uq-train model=refit checkpoint=SWEEP                      an ensemble of its runs
        uq-train -m study=tta output_dir=SWEEP                     a method beside its baselines; or shift, heat, rnode
        uq-train -m experiment=digits,digits_heat,digits_flow      the three modules in one sweep
        uq-train experiment=digits_flow                            a density model
        uq-train -m experiment=digits seed=0,1 output_dir=SWEEP    one subfolder for each job

      The same command on an unfinished run's output_dir resumes it.

      Groups, chosen with group=option:

      $APP_CONFIG_GROUPS
