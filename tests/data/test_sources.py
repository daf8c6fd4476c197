import gzip
import pickle

import numpy as np
import pytest
from support import idx, save_image
from torchvision import datasets

from uq_lightning import InputError
from uq_lightning.data import CIFAR10, MNIST, Classes, Digits, Folder, Resize
from uq_lightning.data.image_set import ImageSet


def everything(source, preprocessing):
    catalogue = source.read()
    classes = Classes().found_in(catalogue.rows["label"], catalogue.classes)
    return catalogue, ImageSet.of(catalogue, preprocessing, classes)[range(len(catalogue.rows))]


def test_digits_keep_their_17_levels():
    _, batch = everything(Digits(), Resize(8, 1))
    assert (16 * batch.images).unique().tolist() == list(range(17))


def test_a_folder_for_each_class(tmp_path):
    for name in ("Train/10/a.png", "Train/2/deep/b.PNG", "test/2/c.png", "test/2/._c.png"):
        save_image(tmp_path / name, np.zeros((4, 4)))
    catalogue, batch = everything(Folder(tmp_path), Resize(4))
    assert catalogue.rows["split"].tolist() == ["train", "train", "test"]
    assert batch.labels.tolist() == [1, 0, 0]


@pytest.mark.parametrize("names", [("train/cat/a.png", "holdout/cat/b.png"), ("train/a.png", "test/b.png")])
def test_splits_are_never_taken_for_classes(tmp_path, names):
    for name in names:
        save_image(tmp_path / name, np.zeros((4, 4)))
    with pytest.raises(InputError, match="splits"):
        Folder(tmp_path).read()


def test_a_class_may_be_called_train(tmp_path):
    for name in ("train/a.png", "bus/b.png", "car/c.png"):
        save_image(tmp_path / name, np.zeros((4, 4)))
    assert Folder(tmp_path).read().rows["label"].tolist() == ["bus", "car", "train"]
    save_image(tmp_path / "loose.png", np.zeros((4, 4)))
    with pytest.raises(InputError, match=r"loose\.png"):
        Folder(tmp_path).read()


@pytest.mark.parametrize("through_torchvision", [False, True])
def test_mnist(tmp_path, through_torchvision):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 28, 28), dtype=np.uint8)
    folder = tmp_path / "MNIST" / "raw" if through_torchvision else tmp_path
    folder.mkdir(parents=True, exist_ok=True)
    for prefix in ("train", "t10k"):
        for name, array in (("images-idx3", pixels), ("labels-idx1", np.uint8([7, 0, 9]))):
            content = idx(array)
            path = folder / f"{prefix}-{name}-ubyte{'' if through_torchvision else '.gz'}"
            path.write_bytes(content if through_torchvision else gzip.compress(content))
    _, batch = everything(MNIST(tmp_path, download=False), Resize(28, 1))
    assert np.allclose(batch.images[3:, 0], pixels / 255)
    assert batch.labels.tolist() == [7, 0, 9] * 2


def test_cifar10_through_torchvision(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"data\.root"):
        CIFAR10(tmp_path, download=False).read()
    pixels, folder = (
        np.random.default_rng(0).integers(0, 256, (1, 3072), dtype=np.uint8),
        tmp_path / "cifar-10-batches-py",
    )
    folder.mkdir()
    for name, _ in datasets.CIFAR10.train_list + datasets.CIFAR10.test_list:
        (folder / name).write_bytes(pickle.dumps({"data": pixels, "labels": [1]}))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": ["plane", "car"]}))
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)
    catalogue, batch = everything(CIFAR10(tmp_path, download=False), Resize(32))
    assert catalogue.rows["split"].tolist() == ["train"] * 5 + ["test"]
    assert np.allclose(batch.images[5].flatten(), pixels[0] / 255)
    assert batch.labels[5] == 1


def test_classes():
    assert Classes().found_in(["10", "2.0", " 2", "1"]).names == ("1", "2", "10")
    assert Classes(("Cat", "dog")).encode([" DOG", "cat"]).tolist() == [1, 0]
    with pytest.raises(InputError, match="does not know the label 'fox'"):
        Classes(("cat", "dog")).encode(["fox"])
    with pytest.raises(InputError, match="order is unknown"):
        Classes(ordered=True).found_in(["mild", "none"])
    with pytest.raises(InputError, match="Onset 2"):
        Classes(ordered=True, onsets=(1, 2)).found_in(["0", "1"])


@pytest.mark.parametrize("label", ["NaN", "#DIV/0!", "#N/A", "#NAME?"])
def test_a_failed_formula_is_no_class_unless_it_is_named(label):
    with pytest.raises(InputError, match="missing value"):
        Classes().found_in(["0", "1", label])
    assert Classes(("0", "1", label)).found_in(["0", "1", label]).names == ("0", "1", label)
