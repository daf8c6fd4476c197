"""Stratified splits by patient: training, validation, calibration and test, and folds for cross-validation."""

from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.settings import OpenFraction, Seed, settings, storable
from uq_lightning.core.task import Stratum
from uq_lightning.data.catalogue import STRATUM
from uq_lightning.io.tables.names import GROUP, class_key, header_named

SPLITS = ("train", "val", "calibration", "test")
_FOLD_HEADERS = ("fold", "kfold", "cv_fold")

StratumSetting = Literal["auto", Stratum]


def patients(rows: pd.DataFrame) -> pd.Series:
    """Each row's patient. Without that column, each image stands alone."""
    return rows[next(name for name in (GROUP, "patient", "id") if name in rows)]


def require_separate_patients(rows: pd.DataFrame) -> None:
    """Refuse given splits that share a patient."""
    if "split" not in rows or "patient" not in rows:
        return
    pairs = rows[["patient", "split"]].drop_duplicates()
    shared = pairs[pairs.duplicated("patient", keep=False)].groupby("patient")["split"].agg(" and ".join)
    if len(shared):
        found = listing(f"{patient} ({splits})" for patient, splits in shared.items())
        raise InputError(
            f"A patient must be in one split only, or data leakage inflates the metrics. In two: {found}. "
            "If those are no patients, set data.independent=true."
        )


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
        folds: Cross-validate over all patients but those of a given test split, which are left for the final model.
        fold: The one that is the test split. Without it, all folds are for training.
        fold_column: The label file's header for its own folds, if that is not `fold`.
        stratum: What is balanced where a patient's labels differ: the `rarest` of them, the `highest` or their `mean`.
            For `auto`, a run takes the highest of grades or masks and the mean of numbers, and else the rarest.
    """

    test: OpenFraction = 0.2
    val: OpenFraction = 0.2
    calibration: OpenFraction = 0.5
    seed: Seed = 0
    test_from: Literal["train", "val"] = "train"
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    fold: str | None = None
    fold_column: str | None = None
    stratum: StratumSetting = "auto"

    def __post_init__(self) -> None:
        if not self.folds and (self.fold is not None or self.fold_column):
            raise InputError("split.fold and split.fold_column need split.folds, the number of folds.")

    def folds_of(self, rows: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
        """Each row's fold by name, empty for the rows of a given test split; and notes on how they were made."""
        require_separate_patients(rows)
        folds = np.full(len(rows), "", object)
        given = rows["split"] if "split" in rows else pd.Series("train", rows.index)
        used = (given != "test").to_numpy()
        folds[used], note = self._deal_folds(rows[used], self.folds or 0)
        notes = [note]
        if given[used].nunique() > 1:
            notes.append(f"The data's {' and '.join(sorted(set(given[used])))} splits were pooled for the folds.")
        if not used.all():
            notes.append(f"Its {(~used).sum():,} test images are in no fold. `uq-eval` tests the final model on them.")
        return folds, notes

    def _deal_folds(self, rows: pd.DataFrame, count: int) -> tuple[np.ndarray, str]:
        if header := header_named(rows, *([self.fold_column] if self.fold_column else _FOLD_HEADERS)):
            return _given_folds(rows, header, count), f"The {count} folds are those of the column {header!r}."
        if self.fold_column:
            raise InputError(f"split.fold_column: the data has no column {self.fold_column!r}.")
        strata = patients_strata(strata_of(rows), patients(rows).to_numpy(), self.stratum)
        if len(strata) < 2 * count:
            raise InputError(f"{len(strata)} patients are too few for split.folds={count}.")
        order = stratified_order(strata, np.random.default_rng([self.seed, count]))
        dealt = pd.Series((np.arange(len(strata)) % count).astype(str), order)
        unit, by = "patients" if "patient" in rows else "images", "label" if STRATUM in rows else "class"
        note = f"The {len(strata):,} {unit} were dealt into {count} folds at random, by {by} (split.seed={self.seed})."
        return patients(rows).map(dealt).to_numpy(object), note

    def assign(self, rows: pd.DataFrame, *, hold_out: bool = True) -> tuple[np.ndarray, list[str]]:
        """Each row's split, and sentences that say how the missing ones were made.

        Without `hold_out`, none is made for validation or calibration.
        """
        require_separate_patients(rows)
        splits = np.array(rows["split"] if "split" in rows else ["train"] * len(rows), dtype=object)
        notes: list[str] = []
        if self.folds:
            folds, notes = self.folds_of(rows)
            tested = "" if self.fold is None else class_key(self.fold)
            splits = np.select([folds == tested, folds == ""], ["test", "unused"], "train").astype(object)
        if "train" not in splits:
            raise InputError(f"No image is in the training split; the data has only {listing(sorted(set(splits)))}.")
        unit = "patients" if "patient" in rows else "images"
        table = pd.DataFrame({"patient": patients(rows).to_numpy(), "label": strata_of(rows)})
        manner = f", stratified by {'label' if STRATUM in rows else 'class'}" if "label" in rows else ""
        parents: dict[str, str] = {"test": self.test_from, "val": "train", "calibration": "val"}
        wanted = [name for name in parents if (not self.folds if name == "test" else hold_out)]
        missing = sorted((name for name in wanted if name not in splits), key=lambda name: parents[name] == "val")
        for turn, name in enumerate(missing):
            parent, later = parents[name], [parents[other] for other in missing[turn + 1 :]]
            among = table[splits == parent]
            strata = patients_strata(among["label"].to_numpy(), among["patient"].to_numpy(), self.stratum)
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

    def calibration_among(self, rows: pd.DataFrame) -> np.ndarray:
        """Mark the held-out rows that become the calibration split. The others are the validation split."""
        others = rows.iloc[[0, 0]].assign(split=["train", "test"], patient=[-1, -2])  # so that none is carved out
        return self.assign(pd.concat([rows.assign(split="val"), others], ignore_index=True))[0][:-2] == "calibration"


def _stratified(strata: pd.Series, count: int, random: np.random.Generator) -> pd.Index:
    """A stratified sample of patients. Unlike in scikit-learn's, a class may be tiny."""
    order = stratified_order(strata, random)
    picks = ((np.arange(count) + random.random()) * len(order) / count).astype(int)
    return order[picks]


def strata_of(rows: pd.DataFrame) -> np.ndarray:
    """Each row's stratum. Classes are numbered by name, so that no split depends on a model's order of them."""
    if STRATUM in rows:
        return rows[STRATUM].to_numpy()
    return pd.factorize(rows["label"].map(class_key), sort=True)[0] if "label" in rows else np.zeros(len(rows), int)


def patients_strata(strata: np.ndarray, names: np.ndarray, rule: StratumSetting) -> pd.Series:
    """Reduce the images' strata to one for each patient, by `rule`. The result is sorted by patient name."""
    if rule in ("highest", "mean"):
        return pd.Series(strata).groupby(names).agg("max" if rule == "highest" else "mean")
    pairs = pd.DataFrame({"patient": names, "stratum": strata}).drop_duplicates()
    pairs["patients"] = pairs.groupby("stratum")["patient"].transform("size")
    return pairs.sort_values(["patients", "stratum"], ascending=[False, True]).groupby("patient")["stratum"].last()


def stratified_order(strata: pd.Series, random: np.random.Generator) -> pd.Index:
    """The patients, shuffled and then sorted by stratum, so that evenly spaced ones are a stratified sample."""
    return strata.index[np.lexsort((random.random(len(strata)), strata.to_numpy()))]


def _given_folds(rows: pd.DataFrame, header: str, count: int) -> np.ndarray:
    folds = rows[header].astype(str).map(class_key)
    if (folds == "").any():
        raise InputError(f"The column {header!r} gives these images no fold: {listing(rows['id'][folds == ''])}.")
    if folds.nunique() != count:
        raise InputError(
            f"The column {header!r} has {folds.nunique()} folds ({listing(sorted(set(folds)))}), and split.folds is "
            f"{count}. Make them agree."
        )
    spread = folds.groupby(patients(rows).to_numpy()).nunique()
    if (spread > 1).any():
        raise InputError(
            "A patient must be in one fold only, or data leakage inflates the metrics. In several: "
            f"{listing(spread.index[spread > 1])}."
        )
    return folds.to_numpy(object)


def deciles_of(numbers: np.ndarray) -> np.ndarray:
    """Each numeric label's decile, from 0 to 9, as its stratum. Equal numbers share one."""
    return ((pd.Series(numbers).rank(method="min") - 1) * 10 // len(numbers)).to_numpy(int)


def cross_fitting_folds(groups: np.ndarray, labels: np.ndarray | None) -> list[np.ndarray]:
    """Ten folds by patient, stratified by each patient's highest label, as boolean masks over the images."""
    numbers = np.unique(groups, return_inverse=True)[1]
    if labels is None or labels.dtype.kind not in "biuf":
        labels = np.zeros(len(groups))
    strata = patients_strata(labels.reshape(len(labels), -1).max(1), numbers, "highest")
    order = stratified_order(strata, np.random.default_rng(0))
    folds = (np.argsort(order) % 10)[numbers]
    return [folds == fold for fold in np.unique(folds)]
