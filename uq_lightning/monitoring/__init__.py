"""`uq-monitor`: watching results as they accumulate, for a change in the scores or in the images."""
