"""Users' Datasets in the library: their classes, their transforms, their training images, and one rank alone."""

import copy
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from support import save_image
from torch import distributed, nn
from torch.utils.data import ConcatDataset, DataLoader, Dataset, DistributedSampler, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import uq_lightning as uq
from uq_lightning.evaluations import Discrimination, Unfamiliar
from uq_lightning.posthoc import ConformalSets, FeatureDistance, ShiftTemperature, TemperatureScaling

QUICK = {"evaluations": [Discrimination()]}
CROP, INVERT, SHRINK = transforms.CenterCrop(8), transforms.functional.invert, transforms.Resize((8, 8))


def network(outputs=2):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 4), nn.Tanh(), nn.Linear(4, outputs))


def written(root, classes="ab", each=10, side=8, name="{label}{number}x"):
    random = np.random.default_rng(list(root.name.encode()))
    for label in classes:
        for number in range(each):
            pixels = random.integers(256, size=(side // 2, side // 2, 3)).repeat(2, 0).repeat(2, 1)
            save_image(root / label / f"{name.format(label=label, number=number)}.png", pixels)
    return root


def folder(root, *steps):
    return ImageFolder(root, transforms.Compose([*steps, transforms.ToTensor()]))


def tensors(count):
    return TensorDataset(torch.randint(256, (count, 3, 8, 8)) / 255, torch.arange(count) % 2)


class Noting(uq.posthoc.Step):
    writes, split = "noted", "calibration"

    def fit(self, record):
        self.ids = list(map(int, record.ids))

    def apply(self, log_probs):
        return log_probs[:, 0]


@pytest.mark.parametrize("classes", ["abcdefghijkl", ["pT1", "pT2", "pT3"]], ids=["many", "named like patients"])
def test_an_image_folders_folders_are_its_classes(tmp_path, classes):
    first, second = (folder(written(tmp_path / name, classes, 3, name="x{number}")) for name in ("one", "two"))
    net = network(len(classes))
    for data in (first, DataLoader(Subset(ConcatDataset([first, second]), range(1, 2 * len(first))), 5)):
        items = list(getattr(data, "dataset", data))
        assert uq.evaluate(net, data, **QUICK) == pytest.approx(uq.evaluate(net, items, **QUICK), abs=1e-5)


def test_patients_are_found_below_the_classes_of_joined_folders(tmp_path):
    data = ConcatDataset([folder(written(tmp_path / name, name="patient{number}")) for name in ("one", "two")])
    found, expected = (
        uq.evaluate(nn.Sequential(nn.Flatten(), nn.AdaptiveAvgPool1d(2)), data, patients=each, **QUICK)
        for each in (None, np.arange(40) % 10)
    )
    assert found == expected


def test_folders_that_would_shift_the_labels_are_refused(tmp_path):
    whole, lacking = folder(written(tmp_path / "one", "abc", 2)), folder(written(tmp_path / "two", "ac", 2))
    with pytest.raises(uq.InputError, match="target_transform"):
        uq.evaluate(network(3), ConcatDataset([whole, lacking]))
    for call in (uq.evaluate, lambda *given: uq.calibrate(*given, [])):
        with pytest.raises(uq.InputError, match=r"3 outputs.*classes="):
            call(network(3), lacking)


@pytest.mark.parametrize(
    ("side", "steps", "declared"), [(8, [], None), (16, [SHRINK], None), (16, [CROP], uq.data.Resize(8, keep=0.5))]
)
def test_files_are_predicted_as_the_dataset_gave_them(tmp_path, side, steps, declared):
    data = folder(written(tmp_path, side=side), *steps)
    model = uq.calibrate(network(), data, [], preprocessing=declared)
    expected = model.predict(torch.stack([image for image, _ in data])).probs
    assert model.predict(tmp_path).probs == pytest.approx(expected, abs=0.02)


class Hiding(Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index]


@pytest.mark.parametrize(("side", "step", "wrap"), [(12, CROP, copy.copy), (8, INVERT, copy.copy), (8, INVERT, Hiding)])
def test_files_are_refused_where_the_transform_cannot_be_repeated(tmp_path, side, step, wrap):
    images = written(tmp_path / "images", side=side)
    data = wrap(folder(images, step))
    uq.calibrate(network(), Subset(data, range(0, 20, 2)), []).save(tmp_path / "mine.pt")
    model = uq.load(tmp_path / "mine.pt", network=network())
    for use in (lambda: model.predict(images), lambda: model.export(tmp_path / "export")):
        with pytest.raises(uq.InputError, match="preprocessing="):
            use()
    with pytest.raises(uq.InputError, match=r"the transform of the one|takes images \[N, 3, 8, 8\]"):
        uq.evaluate(model, ImageFolder(images))
    assert uq.evaluate(model, Subset(data, range(1, 20, 2)), **QUICK)["test/images"] == 10


def test_what_is_known_to_differ_from_the_dataset_is_refused(tmp_path):
    cropped = folder(written(tmp_path, side=12), CROP)
    with pytest.raises(uq.InputError, match="does not make the Dataset's images"):
        uq.calibrate(network(), cropped, [], preprocessing=uq.data.Resize(8))
    with pytest.raises(uq.InputError, match=r"12 × 12.*preprocessing="):
        uq.calibrate(network(), tensors(10), []).predict(tmp_path)
    with pytest.raises(uq.InputError, match="same transform"):
        uq.evaluate(network(), cropped, evaluations=[Unfamiliar(tmp_path)])


def test_a_set_that_lacks_the_normalisation_is_refused():
    raw, net, stated = tensors(20), network(), {"mean": 0.5, "std": 0.25}
    normalised = TensorDataset((torch.rand(20, 3, 8, 8) - 0.5) / 0.25, raw.tensors[1])
    for call in (
        lambda: uq.evaluate(net, raw, **stated),
        lambda: uq.evaluate(net, normalised, evaluations=[Unfamiliar(raw)], **stated),
        lambda: uq.evaluate(net, normalised, evaluations=[Unfamiliar(normalised, reference=raw)], **stated),
        lambda: uq.calibrate(net, normalised, [FeatureDistance()], train=raw, **stated),
    ):
        with pytest.raises(uq.InputError, match="Normalise it as the others"):
            call()


def test_test_images_are_no_reference_for_themselves():
    net, train, test, others = network(), tensors(30), tensors(20), tensors(10)
    clean, mixed = (
        uq.evaluate(net, test, evaluations=[Unfamiliar(others, reference=each)]) for each in (train, train + test)
    )
    assert mixed == pytest.approx(clean)


def test_training_images_and_their_patients_are_not_calibrated_on(tmp_path):
    data, root = tensors(20), written(tmp_path / "images")
    people = [{"image": image, "label": label, "patient": f"p{row // 2}"} for row, (image, label) in enumerate(data)]
    noisy = folder(shutil.copytree(root, tmp_path / "copy"), transforms.ColorJitter(0.5))
    for held_out, train in (
        (data, Subset(data, range(6))),
        (data, copy.deepcopy(Subset(data, range(6)))),
        (folder(root), Subset(noisy, range(6))),
        (people[1::2] + people[6::2], people[:6:2]),
    ):
        with pytest.warns(UserWarning, match="are training images, or their patients'"):
            model = uq.calibrate(network(), held_out, [Noting()], train=train)
        assert model.posthoc[0].ids == list(range(len(held_out) - 14, len(held_out)))
    with pytest.raises(uq.InputError, match="not trained on"):
        uq.calibrate(network(), data, [ConformalSets(0.5)], train=data)


def test_a_reopened_model_is_tested_on_neither_its_training_nor_its_calibration_images(tmp_path):
    pixels, labels = (data := tensors(30)).tensors
    train, held_out = (
        TensorDataset((pixels[rows] - 0.45) / 0.22, labels[rows]) for rows in np.arange(20).reshape(2, 10)
    )
    uq.calibrate(network(), held_out, [TemperatureScaling()], train=train, mean=0.45, std=0.22).save(tmp_path / "a.pt")
    with pytest.warns(UserWarning, match="20 of the 30 test images"):
        assert uq.evaluate(uq.load(tmp_path / "a.pt", network=network()), data, **QUICK)["test/images"] == 10


def test_no_call_enters_a_collective(tmp_path):
    data, net = tensors(40), nn.Sequential(nn.BatchNorm2d(3), network())
    masks = TensorDataset(data.tensors[0], (data.tensors[0][:, 0] > 0.5).long())
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        wrapped = nn.parallel.DistributedDataParallel(net)
        names = (
            "all_gather_object",
            "all_reduce",
            "barrier",
            "broadcast",
            "broadcast_object_list",
            "_broadcast_coalesced",
        )
        with mock.patch.multiple(distributed, **dict.fromkeys(names, mock.Mock(side_effect=AssertionError))):
            uq.calibrate(nn.Conv2d(3, 2, 1), masks, [TemperatureScaling()], task=uq.tasks.Segmentation())
            model = uq.calibrate(wrapped, data, [ShiftTemperature(), FeatureDistance()], train=tensors(30))
            assert (
                len(
                    uq.evaluations.EvaluationContext(
                        model, uq.data.image_set.ImageSet.in_memory(data.tensors[0])
                    ).predictions
                )
                == 40
            )
            half = DataLoader(data, sampler=DistributedSampler(data, num_replicas=2, rank=0))
            assert uq.evaluate(wrapped, half, **QUICK) == pytest.approx(uq.evaluate(net, data, **QUICK), abs=1e-5)
    finally:
        distributed.destroy_process_group()


def test_inference_mode_and_training_mode_change_nothing(tmp_path):
    net, train, held_out, test = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(), network()), *map(tensors, (40, 20, 8))
    before = copy.deepcopy(net.state_dict())

    def results(name):
        model = uq.calibrate(
            net, held_out, [FeatureDistance(0.2)], predictor=uq.predictors.LastLayerLaplace, train=train
        )
        model.save(tmp_path / name)
        model = uq.load(tmp_path / name, network=net).train()
        found = uq.evaluate(model.bare(), test, evaluations=[uq.evaluations.Attacks(radii=[0.5])])
        probs = model.predict(test.tensors[0]).probs
        assert all(layer.training for layer in model.modules())
        return found, probs.tolist()

    with torch.inference_mode():
        inside = results("inside.pt")
    assert inside == results("outside.pt")
    assert net.training
    assert all(before[name].equal(each) for name, each in net.state_dict().items())
