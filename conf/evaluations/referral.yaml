# Selective prediction: the risk-coverage curve, and what the referral rule does.
referral:
  _target_: uq_lightning.evaluations.Referral
