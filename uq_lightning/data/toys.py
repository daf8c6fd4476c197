"""Two-dimensional toy data sets for density estimation."""

from typing import Literal

import numpy as np
import pandas as pd

from uq_lightning.core.settings import Count, Seed, settings, storable
from uq_lightning.data.catalogue import Catalogue, Source


@storable
@settings
class Toy(Source):
    """Two interleaved half circles, two rings, or eight Gaussians on a circle."""

    name: Literal["moons", "rings", "gaussians"] = "moons"
    count: Count = 10_000
    seed: Seed = 0

    def read(self) -> Catalogue:
        from sklearn import datasets

        if self.name == "moons":
            points = 1.5 * (datasets.make_moons(self.count, noise=0.1, random_state=self.seed)[0] - (0.5, 0.25))
        elif self.name == "rings":
            points = 2 * datasets.make_circles(self.count, noise=0.07, factor=0.5, random_state=self.seed)[0]
        else:
            angles = np.arange(8) * np.pi / 4
            centres = 2 * np.c_[np.cos(angles), np.sin(angles)]
            points = datasets.make_blobs(self.count, centers=centres, cluster_std=0.25, random_state=self.seed)[0]
        positions = np.arange(self.count)
        return Catalogue(pd.DataFrame({"id": positions.astype(str), "item": positions}), points.astype(np.float32))
