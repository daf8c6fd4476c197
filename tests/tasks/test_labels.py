"""Findings and numbers, as label files hold them."""

import numpy as np
import pandas as pd
import pytest
from support import save_image

import uq_lightning as uq
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.labelled import Labelled
from uq_lightning.tasks import Multilabel, Regression


def read(folder, text, task, names=("a.png", "b.png", "c.png"), **settings):
    for name in names:
        save_image(folder / "images" / name, np.zeros((2, 2)))
    (folder / "labels.csv").write_text(text, encoding="utf-8")
    catalogue = Labelled(uq.data.Table(folder / "images", folder / "labels.csv", **settings), task).read()
    return catalogue, task.encode(catalogue.rows["label"].tolist()).tolist()


def test_nihs_joined_names(tmp_path):
    text = "Image Index,Finding Labels,Patient ID\na.png,Mass|Effusion,1\nb.png,No Finding,1\nc.png, effusion ,2\n"
    catalogue, labels = read(tmp_path, text, Multilabel())
    assert (catalogue.classes, labels) == (("Effusion", "Mass"), [[1, 1], [0, 0], [1, 0]])
    catalogue, labels = read(tmp_path, text, Multilabel(("mass", "Hernia")))
    assert labels == [[1, 0], [0, 0], [0, 0]]
    assert "Effusion is none of the model's" in catalogue.warnings[0]


@pytest.mark.parametrize(
    ("uncertain", "empty", "expected"),
    [("mask", "negative", [[1, -1], [0, 0], [0, 0]]), ("positive", "mask", [[1, 1], [0, -1], [-1, -1]])],
)
@pytest.mark.parametrize("minus", "-−")
def test_chexperts_columns(tmp_path, uncertain, empty, expected, minus):
    names = ("patient01/study1/view1.png", "patient01/study2/view1.png", "patient02/study1/view1.png")
    text = "Path,Sex,Edema,Pleural Effusion\n{},F,1.0,-1.0\n{},F,0.0,\n{},M,,\n".format(*names).replace("-", minus)
    settings = {"names": names, "label_column": ("edema", "Pleural_Effusion")}
    catalogue, labels = read(tmp_path, text, Multilabel(uncertain=uncertain, empty=empty), **settings)
    assert (catalogue.classes, labels) == (("Edema", "Pleural Effusion"), expected)
    assert catalogue.rows["patient"].nunique() == 2
    with pytest.raises(uq.InputError, match="has empty cells"):
        read(tmp_path, text, Multilabel(), **settings)


def test_grades_become_findings_only_when_told(tmp_path):
    text = "image,grade,blur\na,0,yes\nb,2,no\nc,1,TRUE\n"
    assert read(tmp_path, text, Multilabel(onsets={"grade": 2}), label_column=("grade", "blur"))[1] == [
        [0, 1],
        [1, 0],
        [0, 1],
    ]
    with pytest.raises(uq.InputError, match="holds '2'"):
        read(tmp_path, text, Multilabel(), label_column=("grade", "blur"))


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        ("3,5 -1 1,250", None, [3.5, -1, 1.25]),
        ("0.125 1.234 −2e1", None, [0.125, 1.234, -20]),
        ("1.234,5 2,5 7", None, [1234.5, 2.5, 7]),
        ("1,234.5 2.5 7", None, [1234.5, 2.5, 7]),
        ("1,234 2,500 7", ".", [1234, 2500, 7]),
        ("1,234 2,500 7", ",", [1.234, 2.5, 7]),
        ("1,234 2,500 7", None, "thousands mark"),
        ("1.234 2,5 7", None, "thousands mark"),
        ("1 n/a inf", None, "'inf', 'n/a'"),
    ],
)
def test_numbers(tmp_path, cells, decimal, expected):
    text = "image;label\na;{}\nb;{}\nc;{}\n".format(*cells.split())
    if isinstance(expected, str):
        with pytest.raises(uq.InputError, match=expected):
            read(tmp_path, text, Regression(decimal))
    else:
        assert read(tmp_path, text, Regression(decimal))[1] == expected


def test_splits_and_folds_keep_a_rare_finding_in_proportion():
    class Rare(Source):
        def read(self):
            labels = ["common|rare" if n % 40 == 0 else "common" if n % 2 else "none" for n in range(400)]
            return Catalogue(pd.DataFrame({"id": list(map(str, range(400))), "label": labels}))

    rows = Labelled(Rare(), Multilabel()).read().rows
    rare = rows["label"].to_numpy() == "1 1"
    for seed in range(5):
        assert (uq.data.Splitting(seed=seed).assign(rows)[0][rare] == "test").sum() == 2
        assert sorted(uq.data.Splitting(seed=seed, folds=5).folds_of(rows)[0][rare]) == list("0011223344")
