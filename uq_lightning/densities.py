"""What a flow said about a set of images."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from uq_lightning.records import Rows


@dataclass(frozen=True)
class Densities(Rows):
    """One row for each image.

    Attributes:
        scores: `kinetic_energy`, `jacobian_norm` and `function_evaluations`, from the same solves.
        novelty: The distance of `bits_per_dim` from its validation mean, once that has been fitted.
        refer: Which images are flagged as unfamiliar, once a threshold has been fitted.
        notes: What the post-hoc steps have to say about these images as a whole.
        columns: What else is known of each image: its `patient`, and every other column of its label file, as text.
        groups: Equal numbers for the images of one patient. By default each image stands alone.
    """

    ids: np.ndarray
    bits_per_dim: np.ndarray
    scores: dict[str, np.ndarray]
    novelty: np.ndarray | None = None
    refer: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    columns: pd.DataFrame | None = None
    blank: np.ndarray | None = None
    warnings: tuple[str, ...] = ()
    groups: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.groups is None:
            object.__setattr__(self, "groups", np.arange(len(self.ids)))
