"""Ids that differ only in letter case are two patients, or one, as the user says."""

import pytest

from uq_lightning import InputError
from uq_lightning.data import Folder, Splitting, Table, Unlabelled

PATIENTS = ["aXb9", "aXb9", "AxB9", "AxB9"]


@pytest.fixture(params=["labels", "table", "folders"])
def source(request, tmp_path):
    """Makes a source with the given settings."""
    names = [f"{number // 2}/{patient}-{number}.png" for number, patient in enumerate(PATIENTS)]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    table = tmp_path / "t.csv"
    table.write_text("image,label,patient\n" + "".join(map("{},0,{}\n".format, names, PATIENTS)))
    return {
        "labels": lambda **settings: Table(tmp_path, table, **settings),
        "table": lambda **settings: Unlabelled(tmp_path, table, **settings),
        "folders": lambda **settings: Folder(tmp_path, r"(\w+)-", **settings),
    }[request.param]


def test_they_are_refused_until_a_setting_says_who_is_who(source):
    with pytest.raises(InputError, match=r"AxB9, aXb9 differ only in letter case.*patient_case=matters.*=ignored"):
        source().read()
    assert source(patient_case="matters").read().rows["patient"].tolist() == PATIENTS
    assert source(patient_case="ignored").read().rows["patient"].tolist() == ["aXb9"] * 4


def test_a_source_of_an_earlier_version_is_read_again_as_it_was(source):
    assert source().as_trained().read().rows["patient"].tolist() == ["aXb9"] * 4
    assert source(patient_case="matters").as_trained().read().rows["patient"].tolist() == PATIENTS


def test_two_pseudonyms_may_lie_in_two_splits(tmp_path):
    for name in "abcd":
        (tmp_path / f"{name}.png").touch()
    rows = "a,0,xY,train\nb,0,Xy,val\nc,0,XY,calibration\nd,0,xy,test\n"
    (tmp_path / "t.csv").write_text(f"image,label,patient,split\n{rows}")
    apart, joined = (Table(tmp_path, tmp_path / "t.csv", patient_case=each).read() for each in ("matters", "ignored"))
    assert Splitting().assign(apart.rows)[0].tolist() == ["train", "val", "calibration", "test"]
    with pytest.raises(InputError, match="one split only"):
        Splitting().assign(joined.rows)
