"""A run from data to report. `run.py` has the whole flow: prepare, fit, test."""
