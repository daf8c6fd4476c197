defaults:
  - command
  - _self_

entity: ???  # your W&B user or team
project: uq-lightning
name: Uncertainty

# The keys to show, with shell wildcards. A panel or a section is made only if the project's runs log its keys.
# Lines are drawn against the training step, and bars compare the finished runs. `pictures` are the charts under
# charts/; those of curves overlay the runs.
sections:
  Training:
    lines: [train/loss, train/learning_rate]
    bars: [run/training_seconds]
  Classifier:
    lines: [val/accuracy, val/nll, val/ece]
    bars: [test/accuracy, test/nll, test/ece, test/error_kept]
    pictures: [charts/*/reliability]
    tables: []
  Augmentation:
    lines: [val/tta_accuracy, val/tta_aurc, val/tta_aurc_gain]
    bars: [test/aurc, test/aurc_gain, "test_auc_onset*_gain_at_0_5"]
    pictures: [charts/*referral, charts/*uncertainty]
  Shift:
    bars: [test/shift/accuracy, test/shift/ece, test/shift/ece_uncalibrated]
    pictures: [charts/*/shift_*]
  Smoothing:
    lines: [val/teacher_agreement, "val_certified_accuracy_at_*[0-9]"]
    bars: ["test_certified_accuracy_at_*[0-9]", test/attack_distance_median]
    pictures: [charts/*/certified*, charts/*/attacks]
  Flow:
    lines: [val/bits_per_dim, val/solver_gap, val/function_evaluations, train/function_evaluations_*,
            train/kinetic_energy, train/jacobian_norm]
    bars: [test/bits_per_dim]
    pictures: [charts/*/bits_per_dim, charts/*/density, charts/*/samples, charts/*/paths]
  Other:
    pictures: [charts/test/*]
    tables: [test/most_uncertain]

hydra:
  help:
    header: |
      Save a dashboard of what a W&B project's runs have logged. It needs `wandb login`, and
      pip install 'uq-lightning[dashboard]'.

      Examples:
        uq-dashboard entity=TEAM
        uq-dashboard entity=TEAM project=retina '~sections.Flow' sections.Smoothing.bars=[test_certified_accuracy_at_0_1]
