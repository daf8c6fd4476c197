referral:
  _target_: uq_lightning.evaluations.Referral
