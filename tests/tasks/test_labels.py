"""Findings and numbers, as label files hold them."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from support import save_image

import uq_lightning as uq
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.io.tables.names import name_key
from uq_lightning.tasks import Multilabel, Regression


def read(folder, text, task, names=("a.png", "b.png", "c.png"), **settings):
    for name in names:
        save_image(folder / "images" / name, np.zeros((2, 2)))
    (folder / "labels.csv").write_text(text, encoding="utf-8")
    catalogue = task.read(uq.data.Table(folder / "images", folder / "labels.csv", **settings))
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

    rows = Multilabel().read(Rare()).rows
    rare = rows["label"].to_numpy() == "1 1"
    for seed in range(5):
        assert (uq.data.Splitting(seed=seed).assign(rows)[0][rare] == "test").sum() == 2
        assert sorted(uq.data.Splitting(seed=seed, folds=5).folds_of(rows)[0][rare]) == list("0011223344")


def findings(cells, **task):
    """Each cell's findings, joined by bars."""

    class Cells(Source):
        def read(self):
            return Catalogue(pd.DataFrame({"id": list(map(str, range(len(cells)))), "label": cells}))

    catalogue = Multilabel(**task).read(Cells())
    marks = Multilabel().encode(catalogue.rows["label"].tolist())
    return ["|".join(np.array(catalogue.classes)[row == 1]) for row in marks]


@pytest.mark.parametrize(
    "names",
    [
        ["HER2", "HER2+", "HER2-", "HER2++", "HER2+/-", "HER2?"],
        ["ER+/PR+", "ER+/PR-", "ER-/PR+", "ER-/PR-"],
        ["5mm", "<5mm", ">5mm", "<=5mm", ".5mm", "5%"],
        ["1.5", "15", "1-5", "1/5", "-15"],
        ["C", "C#", "C'", "C*"],
        ["कम", "काम"],
    ],
)
def test_punctuation_that_means_something_keeps_findings_apart(names):
    assert findings([f"{name}|zz" for name in names]) == [
        f"{name}|zz" if name < "zz" else f"zz|{name}" for name in names
    ]


@pytest.mark.parametrize(
    "spellings",
    [
        ["Pleural_Effusion", "pleural effusion", "Pleural-Effusion", "PleuralEffusion", "pleural - effusion"],
        ["HER2-", "her2 −", "HER-2 (-)"],
        ["Nodule/Mass", "nodule_mass"],
        ["Crohn's", "Crohns", "'crohns']"],
        ["<=1.5 mm", "≤1,5mm"],
    ],
)
def test_spellings_of_one_finding(spellings):
    assert len(set(map(name_key, spellings))) == 1


def test_settings_tell_columns_apart_by_their_signs(tmp_path):
    text, columns = "image,ER+,ER-,size (%)\na,2,0,9\nb,1,1,0\nc,0,1,0\n", ("ER+", "ER-", "size (%)")
    task = Multilabel(("er-", "er+", "Size %"), onsets={"ER+": 2, "size": 5})
    assert read(tmp_path, text, task, label_column=columns)[1] == [[0, 1, 1], [1, 0, 0], [1, 0, 0]]
    with pytest.raises(uq.InputError, match=r"task\.onsets names ER, which"):
        read(tmp_path, text, Multilabel(onsets={"ER": 2}), label_column=columns)
    with pytest.raises(uq.InputError, match=r"none of task\.names"):
        findings(["HER2-|a", "a"], names=["HER2+"])


@pytest.mark.parametrize(
    "written",
    [
        str,
        json.dumps,
        lambda names: str(tuple(names)),
        lambda names: str(set(names)),
        lambda names: str(frozenset(names)),
        lambda names: str(np.array(names)),
        lambda names: repr(np.array(names, object)),
        lambda names: str(list(np.array(names))),
        lambda names: f"[{', '.join(map(str, names))}]",
        lambda names: f"{{{','.join(map(str, names))}}}",
    ],
)
@pytest.mark.parametrize("names", [("Crohn's (early, mild)", "pleural effusion", "œdème"), (17, 25, 3)])
def test_lists_sets_and_tuples(written, names):
    rows = [list(each) for count in range(4) for each in combinations(names, count)]
    assert findings(list(map(written, rows))) == ["|".join(map(str, row)) for row in rows]


TAGS = ["clear", "haze", "primary", "water"]


@pytest.mark.parametrize(
    ("cells", "task", "expected"),
    [
        (["3 17 25", "17", "25 3"], {}, ["17|25|3", "17", "25|3"]),
        (["0 1", "1", "0"], {}, ["0|1", "1", "0"]),
        (["rust", "scab", "rust scab", "No Finding"], {}, ["rust", "scab", "rust|scab", ""]),
        ([" ".join(each) for count in (2, 3) for each in combinations(TAGS, count)], {}, "split"),
        (["partly_cloudy primary", "clear primary water"], {}, "split"),
        (["ER+ PR-", "ER+", "PR-"], {}, "split"),
        (["Pleural Effusion", "Pleural Thickening", "Mass"], {"separator": "|"}, "whole"),
        (["pleural effusion", "mass", "lung opacity"], {}, "whole"),
        (["Pleural Effusion", "Nodule/Mass"], {}, "whole"),
        (
            ["Mass", "Pleural Effusion", "Pleural Effusion Mass"],
            {"names": ["Mass", "Pleural Effusion"]},
            ["Mass", "Pleural Effusion", "Mass|Pleural Effusion"],
        ),
        (["lung mass|mass", "lung"], {}, "whole"),
        (["Mass (left, upper), Scar"], {}, ["Mass (left, upper)|Scar"]),
        (["clear primary", "haze primary"], {"separator": "space"}, "split"),
        (["clear primary", "haze primary"], {"names": TAGS}, "split"),
        (["lung mass", "mass"], {"separator": "|"}, "whole"),
        (["lung mass", "mass"], {"names": ["lung mass", "mass"]}, "whole"),
        (["lung mass scar", "No Finding"], {"separator": " ", "names": ["lung mass", "scar"]}, ["lung mass|scar", ""]),
        (["a+b", "a"], {"separator": "+"}, ["a|b", "a"]),
        (["{'a': 1, 'b': 0}", '{"a": false, "b": true}'], {}, ["a", "b"]),
    ],
)
def test_spaces_join_findings_or_lie_within_their_names(cells, task, expected):
    if isinstance(expected, str):
        expected = [cell.replace(" ", "|") if expected == "split" else cell for cell in cells]
    assert findings(cells, **task) == expected


@pytest.mark.parametrize(
    ("cells", "setting"),
    [
        (["clear primary", "haze primary", "clear primary water"], "task.separator=space"),
        (["Mass", "Lung Mass"], "task.separator=space"),
        (["Clear Primary", "Haze Primary"], "task.separator=space"),
        (["ER+ PR+", "ER+ PR-", "ER- PR-"], "task.separator=space"),
        (["a", "b", "a/b"], "task.separator='/'"),
        (["a|b", "a,b"], "task.separator=','"),
        (["1", "2", "3"], "task.separator=space"),
        (["[0, 1, 0]", "[1, 0, -1]"], "data.label_column"),
        (["0 2 2", "1 0 3"], "data.label_column"),
        (["['a', 'b'", "['a']"], "data.label_column"),
        (["tags: ['a', 'b']"], "data.label_column"),
        (["[['a'], ['b']]"], "data.label_column"),
    ],
)
def test_a_doubt_is_refused_with_the_setting_that_settles_it(cells, setting):
    with pytest.raises(uq.InputError, match=setting):
        findings(cells)
