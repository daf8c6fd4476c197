_target_: uq_lightning.data.DigitFindings
