"""Public sets' layouts, with invented ids, and things that must not become classes."""

import os
import unicodedata
from pathlib import Path

import pytest

from uq_lightning import InputError
from uq_lightning.data import Classes, Folder, Table, Unlabelled

PLAIN = [f"x{number}.png" for number in range(30)]


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def read(folder, header, rows, files=PLAIN, **settings):
    (folder / "labels.csv").write_text("\n".join([header, *rows]), encoding=settings.get("encoding", "utf-8"))
    return Table(touch(folder / "images", files), folder / "labels.csv", **settings).read()


def test_the_patient_in_a_path(tmp_path):
    files = ["train/patient001/s1/v.png", "train/patient001/s2/v.png", "train/patient002/s1/v.png"]
    table = tmp_path, "Path,label", [f"{name},1.0" for name in files], files
    assert read(*table).rows["patient"].tolist() == ["patient001", "patient001", "patient002"]
    assert read(*table, patient_pattern=r"/s(\d)/").rows["patient"].tolist() == ["1", "2", "1"]
    assert Folder(tmp_path / "images/train", r"s\d").read().rows["patient"].tolist() == ["s1", "s2", "s1"]
    with pytest.raises(InputError, match="no patient in: train/patient001/s2"):
        read(*table, patient_pattern="s1")
    with pytest.raises(InputError, match="not a regular expression"):
        read(*table, patient_pattern="(")


def test_ham10000s_lesions_stay_together(tmp_path):
    catalogue = read(tmp_path, "lesion_id,image_id,dx", ["L1,x0,nv", "L1,x1,nv", "L2,x2,nv"])
    assert catalogue.rows["patient"].tolist() == ["L1", "L1", "L2"]
    assert "Patients were read from the column 'lesion_id'" in catalogue.notes[1]


def test_a_failed_lookup_is_no_patient(tmp_path):
    with pytest.raises(InputError, match=r"without a patient: 'x1'"):
        read(tmp_path, "image,label,patient", ["x0,0,7", "x1,1,#NV"])


def test_a_target_beside_a_diagnosis(tmp_path):
    isic = read(tmp_path, "image_name,patient_id,diagnosis,target", ["x0,P,unknown,0"])
    other = read(tmp_path, "image,diagnosis,target", ["x0,nevus,0", "x1,melanoma,1"])
    assert (isic.rows["label"][0], other.rows["label"][0]) == ("0", "nevus")
    with pytest.raises(InputError, match=r"'diagnosis' or 'target' could be the label.*data\.label_column"):
        read(tmp_path, "image,diagnosis,target", ["x0,nevus,0", "x1,keratosis,0"])


def test_columns_that_differ_in_a_sign(tmp_path):
    assert read(tmp_path, "image,HER2-,HER2+", ["x0,0,1"], label_column="her2+").rows["label"].tolist() == ["1"]
    with pytest.raises(InputError, match="no header that names"):
        read(tmp_path, "image,HER2-", ["x0,0"], label_column="HER2+")


def test_one_hot_columns(tmp_path):
    columns = {"label_column": ["nv", "MEL"]}
    catalogue = read(tmp_path, "image,MEL,NV", ["x0,1.0,0.0", "x1,0.0,1.0", "x2,,"], **columns)
    assert catalogue.rows["label"].tolist() == ["MEL", "NV"]
    with pytest.raises(InputError, match="row 2, 3, 4: of the one-hot"):
        read(tmp_path, "image,MEL,NV", ["x0,1,1", "x1,0,0", "x2,1,-1"], **columns)


def test_two_folders_with_the_same_names(tmp_path):
    touch(tmp_path, ["a. Training Set/x.png", "b. Testing Set/x.png"])
    files = tmp_path / "Training Labels.csv", tmp_path / "Testing Labels.csv"
    for grade, file in enumerate(files):
        file.write_text(f"Image name,Retinopathy grade\nx,{grade}\n")
    with pytest.raises(InputError, match=r"data\.folders"):
        Table(tmp_path, files).read()
    folders = ("a. Training Set", "b. Testing Set")
    rows = Table(tmp_path, files, folders=folders).read().rows
    assert [(Path(row.item).parent.name, row.label, row.split) for row in rows.itertuples()] == [
        (folders[0], "0", "train"),
        (folders[1], "1", "test"),
    ]
    assert rows["id"].is_unique


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding(tmp_path, encoding):
    assert read(tmp_path, "image;label", ["x0;sévère"], encoding=encoding).rows["label"][0] == "sévère"
    with pytest.raises(InputError, match=r"data\.encoding"):
        Table(tmp_path / "images", tmp_path / "labels.csv").read()


def test_a_number_without_its_zeros(tmp_path):
    files = ["0007.png", "0080.png", "09.png", "009.png", "1.png", "01.png"]
    rows = read(tmp_path, "image,label", ["7,0", "80.0,1", "1,1"], files).rows
    assert [Path(item).name for item in rows["item"]] == ["0007.png", "0080.png", "1.png"]
    with pytest.raises(InputError, match="several files"):
        read(tmp_path, "image,label", ["9,0"], files)


def test_paths_through_links(tmp_path):
    touch(tmp_path / "store", ["2024/a.png", "2024/b.png", "2024/c.png"])
    (tmp_path / "images").symlink_to(tmp_path / "store")
    (tmp_path / "store" / "0latest").symlink_to("2024")
    rows = ["images/2024/a.png,0", f"{tmp_path}/images/2024/b.png,1", "0latest/c,1"]
    found = read(tmp_path, "image,label", rows, []).rows["item"].tolist()
    assert found == [str(tmp_path / "images" / "2024" / name) for name in ("a.png", "b.png", "c.png")]


def test_a_loop_of_links_lists_each_image_once(tmp_path):
    images = touch(tmp_path, ["outside.png", "images/a/x.png", "images/b/y.png", "elsewhere/z.png"]) / "images"
    for link, target in {"a/loop": "..", "a/b": "../b", "b/a": "../a", "up": "..", "c": "../elsewhere"}.items():
        (images / link).symlink_to(target)
    catalogue = Unlabelled(images).read()
    assert catalogue.rows["id"].tolist() == ["a/x.png", "b/y.png", "c/z.png"]
    assert "a/loop" in catalogue.warnings[0]


def test_a_locked_system_folder_is_passed_over_and_any_other_is_named(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):  # permissions do not hold for root
        if Path(path).name in ("lost+found", "locked"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    touch(tmp_path, ["a.png", "lost+found/b.png"])
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        assert Unlabelled(tmp_path).read().rows["id"].tolist() == ["a.png"]
        touch(tmp_path, ["locked/c.png"])
        with pytest.raises(InputError, match="locked cannot be opened"):
            Unlabelled(tmp_path).read()


@pytest.mark.parametrize(
    "tops", [("training_set", "test_set"), ("TrainData", "TestData"), ("a. Training", "b. Testing")]
)
def test_splits_by_other_names(tmp_path, tops):
    rows = Folder(touch(tmp_path, [f"{top}/{kind}/a.png" for top in tops for kind in ("cat", "dog")])).read().rows
    assert set(rows["label"]) == {"cat", "dog"}
    assert {row.id.split("/")[0]: row.split for row in rows.itertuples()} == {tops[0]: "train", tops[1]: "test"}


@pytest.mark.parametrize(
    "names",
    [
        ("training_set/a.png", "test_set/b.png"),
        ("train/a.png", "val/b.png"),
        ("seg_train/seg_train/cat/a.png", "seg_test/seg_test/cat/b.png"),
        ("training_set/cat/a.png", "test_set/cat/b.png", "single_prediction/c.png"),
    ],
)
def test_splits_that_cannot_be_read_are_refused(tmp_path, names):
    with pytest.raises(InputError, match="splits"):
        Folder(touch(tmp_path, names)).read()


def test_classes_that_sound_like_splits_and_folders_that_may_be_splits(tmp_path):
    names = ["bullet_train", "cat", "test_tube"]
    assert Folder(touch(tmp_path / "a", [f"{name}/x.png" for name in names])).read().rows["label"].tolist() == names
    touch(tmp_path / "b", [f"{top}/{kind}/a.png" for top in ("lernen", "prüfen") for kind in ("cat", "dog")])
    with pytest.raises(InputError, match=r"holds: cat, dog\. Set data\.class_level"):
        Folder(tmp_path / "b").read()
    assert set(Folder(tmp_path / "b", class_level=2).read().rows["label"]) == {"cat", "dog"}


@pytest.mark.parametrize(
    "label", ["#NV", "#¡VALOR!", "#¿NOMBRE?", "#N/D", "#ЗНАЧ!", "#YOK", "Err:502", "<NA>", "#####"]
)
def test_an_error_value_in_any_language(label):
    with pytest.raises(InputError, match="missing value"):
        Classes().found_in(["mild", "severe", label])


@pytest.mark.parametrize("label", ["-", ".", "—", "--", "?", "N.A."])
def test_a_placeholder(label):
    for others in (["0", "1"], ["0", "NPDR"], ["R0", "R1"], ["0.5", "1.5"], ["mild"]):
        with pytest.raises(InputError, match="missing value"):
            Classes().found_in([*others, label])


@pytest.mark.parametrize("names", [("+", "-"), ("-", "1+", "2+"), ("#cat", "#FF0000", "#FFFFFF"), ("0", "0.5", "1")])
def test_odd_classes_that_are_meant(tmp_path, names):
    catalogue = read(tmp_path, "image,label", [f"x{number},{name}" for number, name in enumerate(names)])
    assert Classes().found_in(catalogue.rows["label"]).names == names
    assert not catalogue.warnings


def test_composed_and_decomposed_letters_are_one_class(tmp_path):
    whole, apart = "sévère", unicodedata.normalize("NFD", "sévère")
    assert read(tmp_path, "image,label", [f"x0,{whole}", f"x1,{apart}"]).rows["label"].tolist() == [whole, whole]
    assert Classes().found_in([whole, apart, "mild"]).encode([apart, whole]).tolist() == [1, 1]
    assert Classes((apart, "mild")).encode([whole]).tolist() == [0]
    assert Classes((apart, whole)).encode([apart, whole]).tolist() == [0, 1]  # as an older model file may have them


def test_measurements(tmp_path):
    for labels in ([f"{number / 7:.2f}" for number in range(160)], [str(number % 158) for number in range(160)]):
        with pytest.raises(InputError, match="for 160 images: measurements"):
            Classes().found_in(labels)
    assert "30 classes of 30 images" in read(tmp_path, "image,label", [f"x{n},{n} mm" for n in range(30)]).warnings[0]
