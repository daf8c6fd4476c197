# The embedded digits with three findings each: even, large, and with a loop.
_target_: uq_lightning.data.DigitFindings
