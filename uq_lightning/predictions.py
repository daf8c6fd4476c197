"""A record from probabilities that were computed elsewhere."""

import numpy as np
from numpy.typing import ArrayLike

from uq_lightning.core.record import Record
from uq_lightning.tasks.multiclass.columns import record_of_probabilities


class Predictions:
    """Makes a classifier's `Record` by hand, to try a post-hoc step or a metric on it."""

    @staticmethod
    def of_probabilities(probs: ArrayLike, labels: ArrayLike | None = None) -> Record:
        """The record of one pass that gave `probs` `[N, C]`, for independent images named by their positions."""
        return record_of_probabilities(np.asarray(probs, np.float64), None if labels is None else np.asarray(labels))
