"""Every row and image is used, or is counted as left out for a reason, and none is put in a split by a guess."""

import pytest

from uq_lightning import InputError
from uq_lightning.data import Folder, Table, Unlabelled


def touched(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def labelled(folder, files, **settings):
    for name, text in files.items():
        (folder / name).write_text(text)
    images = touched(folder / "images", [f"{name}.png" for name in "abcde"])
    return Table(images, tuple(folder / name for name in files), **settings).read()


def test_the_counts_of_rows_and_images(tmp_path):
    catalogue = labelled(tmp_path, {"x.csv": "image,label\na,0\nb,1\na,0\nc,\nd,poor\n"}, label_map={"poor": None})
    assert catalogue.notes[-2:] == [
        "Rows of labels: 2 of 5 used; left out are 1 with no label, 1 by data.label_map, 1 repeating an earlier row.",
        "Images in the folder: 2 of 5 used; left out are 3 with no label.",
    ]


def test_a_file_without_a_split_column_is_not_trained_on_unasked(tmp_path):
    first, second = "image,label,split\na,0,train\nb,1,val\n", "image,label\nc,0\n"
    assert labelled(tmp_path, {"x.csv": first, "test.csv": second}).rows["split"].tolist() == ["train", "val", "test"]
    with pytest.raises(InputError, match=r"external\.csv has no split column.*data\.splits"):
        labelled(tmp_path, {"x.csv": first, "external.csv": second})


def test_a_test_file_is_not_pooled_with_another_unasked(tmp_path):
    files = {"x.csv": "image,label\na,0\nb,1\n", "test.csv": "image,label\nc,0\n"}
    with pytest.raises(InputError, match=r"images without a split.*data\.splits"):
        labelled(tmp_path, files)
    assert labelled(tmp_path, files, splits=("train", "test")).rows["split"].tolist() == ["train", "train", "test"]


def test_folders_that_are_mapped_are_still_classes_and_can_be_left_out(tmp_path):
    touched(tmp_path, [f"kind{kind}/{number}.png" for kind in range(12) for number in range(3)])
    catalogue = Folder(tmp_path, label_map={f"kind{kind}": kind % 2 if kind else None for kind in range(12)}).read()
    assert catalogue.rows["label"].value_counts().to_dict() == {"1": 18, "0": 15}
    assert catalogue.notes[1].endswith("33 of 36 used; left out are 3 by data.label_map.")


@pytest.mark.parametrize("source", [Folder, Unlabelled])
def test_a_picture_that_cannot_be_read_is_not_passed_over(tmp_path, source):
    touched(tmp_path, ["ill/a.jpg", "ill/a.NEF", "well/b.jpg", "well/notes.txt"])
    counts = "2 of 4 used; left out are 1 that are no images, 1 that have a copy in another format."
    assert source(tmp_path).read().notes[0].endswith(counts)
    with pytest.raises(InputError, match=r"left out: ill/c\.NEF.*table"):
        source(touched(tmp_path, ["ill/c.NEF"])).read()


def test_a_models_pattern_that_misses_an_image_does_not_part_all_patients(tmp_path):
    source = Unlabelled(touched(tmp_path, ["1-a.png", "1-b.png", "x.png"]))
    with pytest.raises(InputError, match=r"own patient_pattern.*no patient in: x\.png"):
        source.grouped_as({"patient_pattern": r"(\d)-"}).read()
