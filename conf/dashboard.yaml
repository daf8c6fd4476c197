defaults:
  - command
  - _self_

entity: ???  # your W&B user or team
project: uq-lightning
name: Uncertainty

# Lines are drawn against the training step, and bars compare the finished runs.
sections:
  Training:
    lines: [train/loss, train/learning_rate]
  Classifier:
    lines: [val/accuracy, val/nll, val/ece, val/tta_aurc]
    bars: [test/accuracy, test/ece, test/aurc, test/error_kept]
    pictures: [charts/val/reliability, charts/test/reliability, charts/test/referral]
    tables: [test/most_uncertain]
  Smoothing:
    lines: [val/teacher_agreement, val_certified_accuracy_at_0_25]
    bars: [test_certified_accuracy_at_0_25, test/attack_distance_median]
    pictures: [charts/val/certified, charts/test/certified, charts/test/attacks]
  Flow:
    lines: [val/bits_per_dim, val/solver_gap, train/function_evaluations_forward, train/kinetic_energy, train/jacobian_norm]
    bars: [test/bits_per_dim]
    pictures: [charts/val/samples]  # with logger.images=true

hydra:
  help:
    header: |
      Save a ready dashboard in a W&B project. It needs `wandb login`, and pip install 'uq-lightning[dashboard]'.

      Examples:
        uq-dashboard entity=TEAM
        uq-dashboard entity=TEAM project=retina '~sections.Flow' sections.Smoothing.bars=[test_certified_accuracy_at_0_1]
