from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from uq_lightning import InputError
from uq_lightning.data import Splitting
from uq_lightning.data.splits import patients_strata
from uq_lightning.runs.cross_validation import _new_warnings

ROWS = pd.DataFrame({"id": map(str, range(200)), "patient": [str(n // 2) for n in range(200)]})
ROWS["label"] = np.where(np.arange(200) < 20, "rare", "common")


def test_folds_keep_patients_whole_and_classes_in_proportion():
    folds, _ = Splitting(folds=5).folds_of(ROWS)
    assert ROWS.groupby(folds)["label"].value_counts().tolist() == [36, 4] * 5
    assert pd.Series(folds).groupby(ROWS["patient"]).nunique().max() == 1
    for fold in "01234":
        splits, _ = Splitting(folds=5, fold=fold).assign(ROWS)
        assert np.array_equal(splits == "test", folds == fold)
        assert set(splits) == {"train", "val", "calibration", "test"}


def test_a_given_test_split_is_left_for_the_final_model():
    rows = ROWS.assign(split=["test"] * 40 + ["val"] * 40 + ["train"] * 120)
    assert set(Splitting(folds=4, fold="1").assign(rows)[0][:40]) == {"unused"}
    assert Splitting(folds=4).assign(rows, hold_out=False)[0].tolist() == ["test"] * 40 + ["train"] * 160


def test_a_users_own_folds_are_honoured_or_refused():
    own = np.repeat(["A", "b", "1.0", "1"], 50)
    assert Splitting(folds=3).folds_of(ROWS.assign(Fold=own))[0].tolist() == ["a"] * 50 + ["b"] * 50 + ["1"] * 100
    for splitting, rows, message in [
        (Splitting(folds=5), ROWS.assign(fold=own), "has 3 folds"),
        (Splitting(folds=3), ROWS.assign(fold=np.roll(own, 1)), "one fold only"),
        (Splitting(folds=3, fold_column="site"), ROWS, "no column 'site'"),
    ]:
        with pytest.raises(InputError, match=message):
            splitting.folds_of(rows)


def test_the_folds_warnings_are_given_once():
    folds = [SimpleNamespace(name=name, warnings=[f"Only {name} patients.", f"Just {name} ill."]) for name in "123"]
    assert _new_warnings(folds, ["Only 40 patients."]) == ["Fold 1: Just 1 ill. Likewise in fold 2, 3."]


@pytest.mark.parametrize("rare", ["glaucoma", "uveitis"])
def test_a_rare_class_is_balanced_whatever_its_name(rare):
    labels = [rare if row < 20 and row % 2 else "normal" for row in range(200)]
    rows = pd.DataFrame({"id": range(200), "label": labels, "patient": np.arange(200) // 2}).astype(str)
    for seed in range(5):
        folds, splits = Splitting(folds=5, seed=seed).folds_of(rows)[0], Splitting(seed=seed).assign(rows)[0]
        assert pd.Series(folds[rows["label"] == rare]).value_counts().tolist() == [2] * 5
        assert (splits[rows["label"] == rare] == "test").sum() == 2


def test_patients_with_one_image_are_divided_alike_under_every_rule():
    rows = pd.DataFrame({"id": range(90), "label": np.arange(90) ** 2 % 7}).astype(str)
    divided = {tuple(Splitting(stratum=rule).assign(rows)[0]) for rule in ("rarest", "highest", "mean")}
    assert len(divided) == 1


@pytest.mark.parametrize(("rule", "expected"), [("rarest", [0, 1, 2]), ("highest", [2, 2, 2]), ("mean", [1, 1.5, 2])])
def test_a_patients_stratum(rule, expected):
    assert patients_strata(np.array([0, 2, 1, 2, 2]), np.array(list("aabbc")), rule).tolist() == expected
