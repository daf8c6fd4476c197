"""Stratified folds by patient, for cross-validation."""

from typing import Literal

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.task import Stratum
from uq_lightning.data.catalogue import STRATUM
from uq_lightning.io.tables.names import class_key, header_named

_HEADERS = ("fold", "kfold", "cv_fold")

StratumSetting = Literal["auto", Stratum]


def strata_of(rows: pd.DataFrame) -> np.ndarray:
    """What splits are stratified by. Classes go by name, so that no split depends on a model or its order of them."""
    if STRATUM in rows:
        return rows[STRATUM].to_numpy()
    return pd.factorize(rows["label"].map(class_key), sort=True)[0] if "label" in rows else np.zeros(len(rows), int)


def patients_strata(strata: np.ndarray, patients: np.ndarray, rule: StratumSetting) -> pd.Series:
    """One stratum for each patient, from their images'. The patients are in the order of their names."""
    if rule in ("highest", "mean"):
        return pd.Series(strata).groupby(patients).agg("max" if rule == "highest" else "mean")
    pairs = pd.DataFrame({"patient": patients, "stratum": strata}).drop_duplicates()
    pairs["patients"] = pairs.groupby("stratum")["patient"].transform("size")
    return pairs.sort_values(["patients", "stratum"], ascending=[False, True]).groupby("patient")["stratum"].last()


def stratified_order(strata: pd.Series, random: np.random.Generator) -> pd.Index:
    """The patients, shuffled and then sorted by stratum, so that evenly spaced ones are a stratified sample."""
    return strata.index[np.lexsort((random.random(len(strata)), strata.to_numpy()))]


def manner_of(rows: pd.DataFrame) -> str:
    return "label" if STRATUM in rows else "class"


def folds_of(
    rows: pd.DataFrame, patients: pd.Series, count: int, named: str | None, seed: int, rule: StratumSetting
) -> tuple[np.ndarray, str]:
    """The name of each row's fold, and a sentence that says where they came from."""
    header = header_named(rows, *([named] if named else _HEADERS))
    if header is None and named:
        raise InputError(f"split.fold_column: the data has no column {named!r}.")
    if header is not None:
        return _given(rows, patients, header, count), f"The {count} folds are those of the column {header!r}."
    strata = patients_strata(strata_of(rows), patients.to_numpy(), rule)
    if len(strata) < 2 * count:
        raise InputError(f"{len(strata)} patients are too few for split.folds={count}.")
    order = stratified_order(strata, np.random.default_rng([seed, count]))
    dealt = pd.Series((np.arange(len(strata)) % count).astype(str), order)
    unit = "patients" if "patient" in rows else "images"
    note = (
        f"The {len(strata):,} {unit} were dealt into {count} folds at random, by {manner_of(rows)} (split.seed={seed})."
    )
    return patients.map(dealt).to_numpy(object), note


def _given(rows: pd.DataFrame, patients: pd.Series, header: str, count: int) -> np.ndarray:
    folds = rows[header].astype(str).map(class_key)
    if (folds == "").any():
        raise InputError(f"The column {header!r} gives these images no fold: {listing(rows['id'][folds == ''])}.")
    if folds.nunique() != count:
        raise InputError(
            f"The column {header!r} has {folds.nunique()} folds ({listing(sorted(set(folds)))}), and split.folds is "
            f"{count}. Make them agree."
        )
    spread = folds.groupby(patients.to_numpy()).nunique()
    if (spread > 1).any():
        raise InputError(
            "A patient must be in one fold only, or data leakage inflates the metrics. In several: "
            f"{listing(spread.index[spread > 1])}."
        )
    return folds.to_numpy(object)


def deciles_of(numbers: np.ndarray) -> np.ndarray:
    """The strata of numeric labels, from 0 to 9. Equal numbers share one."""
    return ((pd.Series(numbers).rank(method="min") - 1) * 10 // len(numbers)).to_numpy(int)


def cross_fitting_folds(groups: np.ndarray, labels: np.ndarray | None) -> list[np.ndarray]:
    """A mask of the images of each tenth of patients, who are dealt out in the order of their highest label."""
    numbers = np.unique(groups, return_inverse=True)[1]
    highest = np.zeros(numbers.max() + 1)
    if labels is not None and labels.dtype.kind in "biuf":
        highest = pd.Series(labels.reshape(len(labels), -1).max(1)).groupby(numbers).max().to_numpy()
    order = np.lexsort((np.random.default_rng(0).random(len(highest)), highest))
    folds = (np.argsort(order) % 10)[numbers]
    return [folds == fold for fold in np.unique(folds)]
