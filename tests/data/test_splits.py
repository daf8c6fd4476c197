import numpy as np
import pandas as pd
import pytest

from uq_lightning import InputError
from uq_lightning.data import Splitting

ROWS = pd.DataFrame([(f"{p}-{eye}", str(p % 4), f"p{p}") for p in range(100) for eye in range(3)])
ROWS.columns = ["id", "label", "patient"]


def test_patients_stay_whole_and_classes_in_proportion():
    rows = ROWS.assign(split=Splitting().assign(ROWS)[0])
    assert rows.groupby("patient")["split"].nunique().max() == 1
    counts = pd.crosstab(rows["split"], rows["label"]) // 3
    assert counts.T.drop_duplicates().to_dict("records") == [{"train": 16, "val": 2, "calibration": 2, "test": 5}]


def test_the_order_of_rows_does_not_matter_and_the_seed_does():
    splits = Splitting().assign(ROWS)[0]
    assert np.array_equal(Splitting().assign(ROWS[::-1])[0][::-1], splits)
    assert not np.array_equal(Splitting(seed=1).assign(ROWS)[0], splits)


def test_given_splits_keep_their_role():
    given = np.repeat(["train", "val", "test"], [180, 60, 60])
    splits, notes = Splitting().assign(ROWS.assign(split=given))
    assert np.array_equal(np.where(splits == "calibration", "val", splits), given)
    assert len(notes) == 1


def test_the_test_split_can_come_from_validation():
    splits, _ = Splitting(test=0.8, test_from="val").assign(ROWS.assign(split=np.repeat(["train", "val"], 150)))
    assert set(splits[:150]) == {"train"}
    assert pd.Series(splits[150:]).value_counts().to_dict() == {"test": 120, "val": 15, "calibration": 15}


def test_a_patient_in_two_splits_is_refused():
    with pytest.raises(InputError, match=r"p33 \(train and test\)"):
        Splitting().assign(ROWS.assign(split=np.repeat(["train", "test"], [100, 200])))
