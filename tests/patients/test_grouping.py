"""Different people never become one, and one person never several."""

from pathlib import Path

import pydicom
import pytest

from uq_lightning import InputError
from uq_lightning.data import Folder, Table, Unlabelled
from uq_lightning.patients.examinations import Examinations


def touched(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def examined(folder, names, table=None, **settings):
    """For each image in the order of `names`: its patient, and the number of its examination."""
    if table:
        (folder / "table.csv").write_text(table)
        settings["table"] = folder / "table.csv"
    rows = Unlabelled(touched(folder / "new", names), **settings).read().rows.set_index("id").loc[names]
    patients = rows["patient"].tolist() if "patient" in rows else names
    return patients, Examinations.of(names, patients, rows.to_dict("list")).numbers.tolist()


@pytest.mark.parametrize(
    ("names", "patients", "examinations"),
    [
        (
            "patient003/fundus_left patient003/fundus_right patient004/fundus_left",
            "patient003 patient003 patient004",
            "001",
        ),
        ("Smith/fundus_left Smith/fundus_right Jones/fundus_left", "Smith Smith Jones", "001"),
        ("a/fundus_left b/fundus_right", "a b", "01"),
        ("a/OS a/OD b/left b/right", "a a b b", "0011"),
        ("a/disc_left a/macula_left b/disc_left b/macula_left", "a a b b", "0011"),
        ("A10_Left A10_right 0011-OS 0011-OD", "A10 A10 0011 0011", "0011"),
        ("12_l1 12_l2 12_r1 13_r1", "12 12 12 13", "0001"),
        ("left/10_left left/11_left right/10_right", "10 11 10", "010"),
        ("well/10_left well/11_left ill/10_right", "10 11 10", "010"),
        ("north/1_left north/2_left south/1_left south/2_left", "1 2 1 2", "0123"),
        ("ill/patient1/a well/patient1/a", "patient1 patient1", "01"),
        ("7_2023-01-05_left 7_2023-01-05_right 7_2025-02-01_left", "7 7 7", "001"),
        ("patient7/visit1/a patient7/visit1/b patient7/visit2/c", "patient7 patient7 patient7", "001"),
        ("patient7/left/a patient7/right/a", "patient7 patient7", "00"),
        ("cell_r1 cell_r2 x", "cell_r1.png cell_r2.png x.png", "012"),
    ],
)
def test_what_paths_say(tmp_path, names, patients, examinations):
    found = examined(tmp_path, [f"{name}.png" for name in names.split()])
    assert found == (patients.split(), list(map(int, examinations)))


@pytest.mark.parametrize("name", ["unknown", "Unknown ", "n/a", "-", "?", "ANON", "-1", "1.23457E+11", "1,23457E+11"])
def test_an_id_of_no_one_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=r"without a patient|lost digits"):
        examined(tmp_path, ["a.png", "b.png"], f"image;patient\na;{name}\nb;{name}\n")


@pytest.mark.parametrize("name", ["0", "MRN-0042", "123e45", "1.23E+2", "123456789012"])
def test_an_id_keeps_its_spelling(tmp_path, name):
    assert examined(tmp_path, ["a.png", "b.png"], f"image,patient\na,{name}\nb,{name}\n")[0] == [name] * 2


def test_leading_zeros_join_eyes_and_not_people(tmp_path):
    names = [f"{name}.png" for name in "abcd"]
    table = "image,patient,eye\na,007,L\nb,{},R\nc,{},L\nd,{},R\n"
    assert examined(tmp_path, names, table.format(7, 8, 8)) == (["007", "007", "8", "8"], [0, 0, 1, 1])
    with pytest.raises(InputError, match="007, 7 differ only in their leading zeros"):
        examined(tmp_path, names, table.format("007", 7, 7))


@pytest.mark.parametrize(
    ("header", "cells", "examinations"),
    [
        ("Visit No", ["1", "1", "2"], [0, 0, 1]),
        ("exam_date", ["2025-02-01 09:00", "2025-02-01 09:05", "2023-01-05 09:00"], [0, 0, 1]),
        ("hospital", ["A", "a", "B"], [0, 0, 1]),
        ("graded_date", ["1", "2", "3"], [0, 0, 0]),
    ],
)
def test_visits_in_a_table(tmp_path, header, cells, examinations):
    table = f"image,patient,{header}\n" + "".join(f"{name},7,{cell}\n" for name, cell in zip("abc", cells, strict=True))
    assert examined(tmp_path, ["a.png", "b.png", "c.png"], table) == (["7"] * 3, examinations)


def test_dicom_names_patient_study_and_eye(tmp_path):
    tags = [("MRN7", "1.2", "L"), ("MRN7", "1.2", "R"), ("MRN7", "1.3", ""), ("", "1.4", "L"), ("", "1.5", "R")]
    for number, (patient, study, side) in enumerate(tags):
        file = pydicom.Dataset()
        file.SOPClassUID, file.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, f"1.9.{number}"
        file.PatientID, file.StudyInstanceUID, file.Laterality = patient, study, side
        file.save_as(tmp_path / f"IM{number}", implicit_vr=True, enforce_file_format=True)
    rows = Unlabelled(tmp_path).read().rows
    found = Examinations.of(rows["id"], rows["patient"], rows.to_dict("list"))
    assert rows["patient"].tolist() == ["MRN7"] * 3 + ["IM3", "IM4"]
    assert (found.numbers.tolist(), found.eyes.tolist()) == ([0, 0, 1, 2, 3], ["left", "right", "", "left", "right"])


def labelled(folder, header="note", cell="", name="x{n}", **settings):
    """Twelve groups g of three images n."""
    rows = [(name.format(n=n, g=n // 3), n // 3 % 2, cell.format(g=n // 3)) for n in range(36)]
    (folder / "labels.csv").write_text(f"image,label,{header}\n" + "".join("{},{},{}\n".format(*row) for row in rows))
    return Table(
        touched(folder / "images", [f"{row[0]}.png" for row in rows]), folder / "labels.csv", **settings
    ).read()


@pytest.mark.parametrize(
    "layout",
    [
        *({"header": header, "cell": "c{g}"} for header in ("case_id", "Drive", "video name", "StudyInstanceUID")),
        {"header": "sequence", "cell": "{g}", "name": "frame{n}_left"},
        *({"name": name} for name in ("Subject {g}/{n}", "person{g}_{n}", "2011_09_26_drive_000{g}_sync/{n}")),
    ],
)
def test_what_is_detected_stays_together(tmp_path, layout):
    assert labelled(tmp_path, **layout).rows["patient"].value_counts().tolist() == [3] * 12


@pytest.mark.parametrize(
    "layout",
    [
        {"header": "owner_id", "cell": "{g}"},
        {"header": "Akte", "cell": "A-{g}"},
        {"name": "P{g}/{n}"},
        {"name": "00{g}_{n}"},
    ],
)
def test_a_doubtful_grouping_is_refused_with_the_settings_that_settle_it(tmp_path, layout):
    with pytest.raises(InputError, match=r"12 groups.*data\.independent=true") as refusal:
        labelled(tmp_path, **layout)
    key, value = str(refusal.value).partition(": set ")[2].partition(". If")[0].strip('"')[5:].split("=")
    catalogue = labelled(tmp_path, **layout, **{key: value.strip("'")})
    assert catalogue.rows["patient"].value_counts().tolist() == [3] * 12
    assert catalogue.grouping == {key: value.strip("'")}
    assert "patient" not in labelled(tmp_path, **layout, independent=True).rows


@pytest.mark.parametrize(("header", "cell"), [("age", "{g}"), ("camera_id", "{g}"), ("study", "A"), ("case", "yes")])
def test_other_columns_group_nothing(tmp_path, header, cell):
    assert "patient" not in labelled(tmp_path, header, cell).rows


@pytest.mark.parametrize("header", ["session", "group"])
def test_a_batch_of_people_is_kept_in_one_split_but_gets_no_one_decision(tmp_path, header):
    assert labelled(tmp_path, header, "{g}").rows["patient"].nunique() == 12
    assert "patient" not in Unlabelled(tmp_path / "images", tmp_path / "labels.csv").read().rows


def test_many_classes_are_no_patients(tmp_path):
    touched(tmp_path, [f"n0{kind}/n0{kind}_{number}.png" for kind in range(12) for number in range(3)])
    assert "patient" not in Folder(tmp_path).read().rows


def test_new_images_are_grouped_as_in_training(tmp_path):
    names, table = ["1-a.png", "1-b.png", "2-a.png"], "image,Akte\n1-a,X\n1-b,Y\n2-a,Y\n"
    assert examined(tmp_path, names, table, trained_grouping={"patient_column": "akte"})[0] == ["X", "Y", "Y"]
    assert examined(tmp_path, names, trained_grouping={"patient_pattern": r"(\d)-"})[0] == ["1", "1", "2"]
    assert examined(tmp_path, names, trained_grouping={"patient_pattern": "p"}, patient_pattern="-(.)")[0] == list(
        "aba"
    )


def test_splits_that_folders_give(tmp_path):
    tops = {"train": "train", "valid": "val", "test": "test"}
    touched(tmp_path, [f"{top}/a.png" for top in tops])
    for top in tops:
        (tmp_path / top / "_classes.csv").write_text("filename,label\na.png,0\n")
    (tmp_path / "all.csv").write_text("image,label\n" + "".join(f"{top}/a,0\n" for top in tops))
    for labels in (tuple(tmp_path.glob("*/_classes.csv")), tmp_path / "all.csv"):
        rows = Table(tmp_path, labels).read().rows
        assert {Path(row.item).parent.name: row.split for row in rows.itertuples()} == tops
    assert set(Table(tmp_path, tmp_path / "all.csv", splits=("train",)).read().rows["split"]) == {"train"}
