from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from uq_lightning import InputError
from uq_lightning.data import Classes, Table


def read(folder, text, files=("a.png", "b.png"), **columns):
    for name in files:
        (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "images" / name).touch()
    (folder / "labels.csv").write_bytes(text.encode())
    return Table(folder / "images", folder / "labels.csv", **columns).read()


def pairs(catalogue):
    return [(Path(row.item).name, row.label) for row in catalogue.rows.itertuples()]


@pytest.mark.parametrize(
    "text",
    [
        "image,label\na,0\nb,1\n",
        "image;grade\na.png;0\nb.PNG;1",
        "\ufeffImage\tLevel\r\na\t0\r\n\r\n\t\r\nb\t1\r\n",
        'Screening, March\n\n" Image " , LABEL\n a , 0\nb,"1"\n',
        "id,label,filename\n7,0,images\\a.png\n8,1,./b\n",
        "Image name,Retinopathy grade,Risk of macular edema,,,\r\na,0,2,,,\r\nb,1,2,,,\r\n",
        "image_id,adjudicated_dr_grade\na.png,0\nc.jpg,\nb.png,1\n",
        "image,label\na,0\nb,1\na.png,0.0\n",
        'image,label,note\na,0,"dark\nretake, if possible"\nb,1,\n',
    ],
)
def test_layouts(tmp_path, text):
    assert pairs(read(tmp_path, text)) == [("a.png", "0"), ("b.png", "1")]


def test_ids_stay_text(tmp_path):
    names = ["007", "1e5", "NA"]
    text = "id_code,diagnosis\n" + "".join(f"{name},None\n" for name in names)
    rows = read(tmp_path, text, [f"{name}.png" for name in names]).rows
    assert rows["id"].tolist() == names
    assert set(rows["label"]) == {"None"}


def test_kaggles_two_files(tmp_path):
    files = [f"{patient}_{eye}.jpeg" for patient in (10, 11, 12) for eye in ("left", "right")]
    read(tmp_path, "image,level\n10_left,0\n10_right,1\n", files)
    (tmp_path / "solution.csv").write_bytes(b"image,level,Usage\r\n11_left,0,Public\r\n12_right,4,Private\r\n")
    rows = Table(tmp_path / "images", (tmp_path / "labels.csv", tmp_path / "solution.csv")).read().rows
    assert rows["patient"].tolist() == ["10", "10", "11", "12"]
    assert rows["split"].tolist() == ["train", "train", "val", "test"]


def test_a_workbook(tmp_path):
    expected = pairs(read(tmp_path, "image,label\na,0\nb,1\n"))
    pd.DataFrame({"image": ["a", "b"], "label": [0, 1]}).to_excel(tmp_path / "labels.xlsx", index=False, startrow=2)
    assert pairs(Table(tmp_path / "images", tmp_path / "labels.xlsx").read()) == expected


def test_a_patient_is_one_however_a_spreadsheet_wrote_the_number(tmp_path):
    assert read(tmp_path, "image,label,Patient No.\na,0,007\nb,1,7.0\n").rows["patient"].tolist() == ["007", "007"]


def test_named_columns(tmp_path):
    text = "Foto,label,Befund,Akte\na,9,0,X\nb,9,1,X\n"
    catalogue = read(tmp_path, text, image_column="foto", label_column="Befund", patient_column="Akte")
    assert pairs(catalogue) == [("a.png", "0"), ("b.png", "1")]
    assert catalogue.rows["patient"].nunique() == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("foto,befund\na,0\n", "data.image_column.*foto, befund"),
        ("image,label,grade\na,0,1\n", "data.label_column"),
        ("image,label\na,0\nz,1\n", r"not in .*'z' \(row 3\)"),
        ("image,label\nelsewhere/a.png,0\n", "not in"),
        ("image,label\nc,0\n", "match several files"),
        ("image,label\na,0\na,1\n", r"different labels.*row 2.*row 3"),
        ("image,label,split\na,0,tset\n", "'tset'"),
        ("image,label,patient\na,0,\n", "without a patient"),
        ("image,label\na,0,5\n", "row 2: more cells"),
        ('image,label\na,"0\nb,1\n', "quotation mark"),
        ('image,label,note\na,0,"blurred\nb,1\n', "row 2.*quotation mark"),
        ('image,label,note\na,0,"\nb,1,"\n', "row 2.*quotation mark"),
        ("image,label\n", "no labelled rows"),
    ],
)
def test_refusals_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, ("a.png", "b.png", "c.png", "c.jpg"))


def test_a_workbook_with_notes_a_failed_formula_and_a_stray_cell(tmp_path):
    read(tmp_path, "image,label\na,0\n")
    book = openpyxl.Workbook()
    for row in (["image", "label"], ["a", 2.0, None, "ask again"], [], ["b", "#N/A"]):
        book.active.append(row)
    book.active["XFD20000"] = "x"
    book.save(tmp_path / "labels.xlsx")
    found = pairs(Table(tmp_path / "images", tmp_path / "labels.xlsx").read())
    assert found == [("a.png", "2"), ("b.png", "#N/A")]
    with pytest.raises(InputError, match="missing value"):
        Classes().found_in(label for _, label in found)


@pytest.mark.parametrize(("name", "message"), [("a.xlsx", "cannot be read as a table"), ("a.csv", "not UTF-8")])
def test_a_file_of_another_kind(tmp_path, name, message):
    (tmp_path / name).write_text("image,label\n", encoding="utf-16")
    with pytest.raises(InputError, match=message):
        Table(tmp_path, tmp_path / name).read()


def test_limits(tmp_path):
    with pytest.raises(InputError, match="5,000,000 rows"):
        read(tmp_path, "image,label\n" + "a,0\n" * 5_000_000)
    with (tmp_path / "labels.csv").open("wb") as file:
        file.truncate(2**33)
    with pytest.raises(InputError, match="limits"):
        Table(tmp_path, tmp_path / "labels.csv").read()
    with pytest.raises(InputError, match="50,001 classes"):
        Classes().found_in(map(str, range(50_001)))


def test_numbers_in_any_spelling_and_blanks_among_them():
    assert Classes().found_in(["1.000000e+01", "2,0", " 2", "0E+00"]).names == ("0", "2", "10")
    with pytest.raises(InputError, match="n/a looks like a missing value"):
        Classes().found_in(["0", "1", "n/a"])
