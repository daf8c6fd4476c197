"""A run from data to report: splits, training, post-hoc steps, the run folder and resuming."""
