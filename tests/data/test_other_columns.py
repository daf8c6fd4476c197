"""What a table says of an image besides its label."""

import pytest

from uq_lightning import InputError
from uq_lightning.data import Table, Unlabelled
from uq_lightning.io.tables.names import GROUP


@pytest.fixture
def images(tmp_path):
    (tmp_path / "images" / "day").mkdir(parents=True)
    for name in ("10_left.png", "day/10_right.png", "x.png"):
        (tmp_path / "images" / name).touch()
    return tmp_path / "images"


def written(path, text):
    path.write_text(text)
    return path


def test_other_columns_are_carried_as_text(images, tmp_path):
    text = "id,image,grade,Site ,age,age,,item\n1,10_left,0, A ,07,,?,k\n2,10_left,0,B,8,9,,k\n"
    files = written(tmp_path / "a.csv", text), written(tmp_path / "b.csv", "image,grade,eye\nx,1,R\n")
    rows = Table(images, files).read().rows.drop(columns=["item", "patient", GROUP])
    assert rows.to_dict("list") == {
        "id": ["10_left", "x"],
        "label": ["0", "1"],
        "id_2": ["1", ""],
        "Site": ["A", ""],
        "age": ["07", ""],
        "age_2": ["", ""],
        "item_2": ["k", ""],
        "eye": ["", "R"],
    }


def test_a_table_without_labels(images, tmp_path):
    table = written(tmp_path / "a.csv", "image;patient;eye;label\nx;Ab;L;1\n10_left;007;L;\n10_right;7;R;\n")
    assert Unlabelled(images, table).read().rows.drop(columns=["item", GROUP]).to_dict("list") == {
        "id": ["10_left.png", "day/10_right.png", "x.png"],
        "patient": ["007", "007", "Ab"],
        "eye": ["L", "R", "L"],
        "label_2": ["", "", "1"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image\n10_left\n10_right\n", r"left out: x\.png.*no row for these images"),
        ("image\n10_left\n10_right\nx\ny\n", r"not in .*'y' \(row 5\)"),
        ("image,eye\n10_left,L\n10_right,R\nx,L\nx,R\n", r"rows that differ: 'x' \(row 4\)"),
    ],
)
def test_the_table_and_the_folder_must_agree(images, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        Unlabelled(images, written(tmp_path / "a.csv", text)).read()


def test_names_give_patients_unless_the_images_stand_alone(images):
    assert "patient" not in Unlabelled(images, independent=True).read().rows
    assert Unlabelled(images).read().rows["patient"].tolist() == ["10", "10", "x.png"]
