"""Dividing patients between training, validation, calibration and test."""

from typing import Literal

import numpy as np
import pandas as pd

from uq_lightning.data.classes import class_key
from uq_lightning.errors import InputError, listing
from uq_lightning.settings import OpenFraction, Seed, settings, storable

SPLITS = ("train", "val", "calibration", "test")


def patients(rows: pd.DataFrame) -> pd.Series:
    """Each row's patient. Without that column, each image stands alone."""
    return rows["patient" if "patient" in rows else "id"]


def require_separate_patients(rows: pd.DataFrame) -> None:
    """Refuse given splits that share a patient."""
    if "split" not in rows or "patient" not in rows:
        return
    pairs = rows[["patient", "split"]].drop_duplicates()
    shared = pairs[pairs.duplicated("patient", keep=False)].groupby("patient")["split"].agg(" and ".join)
    if len(shared):
        found = listing(f"{patient} ({splits})" for patient, splits in shared.items())
        raise InputError(f"A patient must be in one split only, or the figures flatter the model. In two: {found}.")


@storable
@settings
class Splitting:
    """Given splits keep their role, and missing ones are carved out by patient, with the classes in proportion.

    Attributes:
        test: The share of the `test_from` patients that becomes the test split, if none is given.
        val: The share of the remaining training patients that is held out for validation, if none is given.
        calibration: The share of the validation patients that is set apart for decision rules, if none is given.
        seed: Separate from the run's seed, so that a sweep over seeds compares models on the same patients.
        test_from: `val` suits a pretrained network that has seen the whole training split, as with ImageNet.
    """

    test: OpenFraction = 0.2
    val: OpenFraction = 0.2
    calibration: OpenFraction = 0.5
    seed: Seed = 0
    test_from: Literal["train", "val"] = "train"

    def assign(self, rows: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
        """Each row's split, and sentences that say how the missing ones were made."""
        require_separate_patients(rows)
        splits = np.array(rows["split"] if "split" in rows else ["train"] * len(rows), dtype=object)
        if "train" not in splits:
            raise InputError(f"No image is in the training split; the data has only {listing(sorted(set(splits)))}.")
        unit = "patients" if "patient" in rows else "images"
        # By name, so that the splits do not depend on the model or on the order of its classes.
        labels = rows["label"].map(class_key).to_numpy() if "label" in rows else np.zeros(len(rows))
        table = pd.DataFrame({"patient": patients(rows).to_numpy(), "label": pd.factorize(labels, sort=True)[0]})
        manner, notes = ", stratified by class" if "label" in rows else "", []
        parents: dict[str, str] = {"test": self.test_from, "val": "train", "calibration": "val"}
        missing = sorted((name for name in parents if name not in splits), key=lambda name: parents[name] == "val")
        for turn, name in enumerate(missing):
            parent, later = parents[name], [parents[other] for other in missing[turn + 1 :]]
            strata = table[splits == parent].groupby("patient")["label"].max()
            if len(strata) < 2:
                raise InputError(f"There are too few {unit} to set a {name} split apart from the {parent} split.")
            # Each side keeps a patient for itself and one for every split that is still to be carved from it.
            count = max(round(getattr(self, name) * len(strata)), 1 + later.count(name))
            count = max(min(count, len(strata) - 1 - later.count(parent)), 1)
            chosen = _stratified(strata, count, np.random.default_rng([self.seed, list(parents).index(name)]))
            splits[table["patient"].isin(chosen).to_numpy()] = name
            notes.append(
                f"The data has no {name} split: {len(chosen)} of the {len(strata)} {parent} {unit} were drawn for it "
                f"at random{manner} (split.seed={self.seed})."
            )
        return splits, notes


def _stratified(strata: pd.Series, count: int, random: np.random.Generator) -> pd.Index:
    """Evenly spaced picks from the shuffled patients sorted by class. Unlike scikit-learn's, a class may be tiny."""
    order = np.lexsort((random.random(len(strata)), strata.to_numpy()))
    picks = ((np.arange(count) + random.random()) * len(order) / count).astype(int)
    return strata.index[order[picks]]
