"""What ends up in a column of classes, and is none."""

import numpy as np
import pandas as pd
import pytest

from uq_lightning.core.errors import InputError
from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.classes import Classes
from uq_lightning.tasks import Multiclass

AGES = np.random.default_rng(0).normal(60, 10, 1000).round().astype(int).astype(str).tolist()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["mild", "severe", "n/a"], "missing value"),
        (["cat", "dog", "?"], "missing value"),
        (["0", "1", "2", "ungradable"], "missing value"),
        (["glaucoma", "healthy", "Not gradable"], "missing value"),
        (["R0", "R1", "U"], "missing value"),
        (["benign", "malignant", "unknown"], "missing value"),
        (["0", "1", "2", "99"], "missing value"),
        (["0", "1", "2", "-1"], "missing value"),
        (["a", "b", "a|b"], "task=multilabel"),
        (["a", "b", "a + b"], "task=multilabel"),
        (["a,b", "a,c", "b,c"], "task=multilabel"),
        (["['a']", "['a', 'b']"], "task=multilabel"),
        (["rust", "scab", "rust scab"], "task=multilabel"),
        (["3 17", "25"], "task=multilabel"),
        ([f"{number % 30 / 10}" for number in range(900)], "task=regression"),
        ([f"{number % 30} mm" for number in range(900)], "task=regression"),
        (AGES, "task=regression"),
    ],
)
def test_it_is_refused_unless_the_classes_are_listed(labels, message):
    with pytest.raises(InputError, match=message):
        Classes().found_in(labels)
    names = tuple(sorted(set(labels)))
    assert Classes(names).found_in(labels).names == names


@pytest.mark.parametrize(
    "names",
    [
        ["gradable", "ungradable"],
        ["good", "usable", "ungradable"],
        ["cat", "dog", "unknown"],
        ["normal", "grade 1", "grade 2"],
        ["0", "1", "2", "3+"],
        ["-1", "0", "1"],
        ["4", "5", "9"],
        ["0", "0,5", "1", "1,5"],
        ["3+3", "3+4", "4+3"],
        ["(0, 10]", "(10, 20]", "[20, 30)"],
        ["sup", "inf"],
        ["DR", "mild DR", "severe DR", "no DR"],
        ["tiger", "cat", "tiger cat", "tiger shark", "tench, Tinca tinca"],
        [str(number) for number in range(100)],
        [str(number) for number in range(101, 144)],
    ],
)
def test_odd_classes_are_kept(names):
    assert set(Classes().found_in(names * 5).names) == set(names)


def test_one_column_of_chexpert_is_refused_unless_its_classes_are_listed():
    rows = pd.DataFrame({"id": list("abc"), "label": ["-1.0", "0.0", "1.0"]})
    with pytest.raises(InputError, match="task=multilabel"):
        Multiclass().bind(Catalogue(rows, unlabelled=5))
    assert Multiclass().bind(Catalogue(rows)).size == 3
    assert Multiclass(Classes(("-1", "0", "1"))).bind(Catalogue(rows, unlabelled=5)).size == 3
