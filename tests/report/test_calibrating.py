"""`uq.calibrate` on anyone's network."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import save_image, unstamped, without_torch
from torch.utils.data import DataLoader, TensorDataset

import uq_lightning as uq
from uq_lightning.core.errors import InputError
from uq_lightning.posthoc import ConformalSets, FeatureDistance, TemperatureScaling

NORMALISED = {"mean": [0.5, 0.4, 0.3], "std": 0.25}


def linear(outputs, inputs=3 * 4 * 6):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(inputs, outputs))


def overconfident(network, count):
    """Pixels, the same normalised, and labels that are drawn at a temperature of 3."""
    pixels = torch.randint(256, (count, 3, 4, 6)) / 255
    given = (pixels - torch.tensor(NORMALISED["mean"]).view(3, 1, 1)) / 0.25
    return pixels, given, torch.distributions.Categorical(logits=network(given).detach() / 3).sample()


@pytest.fixture
def network():
    network = linear(4)
    torch.nn.init.normal_(network[1].weight, std=0.6)
    return network


def test_the_steps_hold_on_new_images_and_the_arguments_stay_as_they_were(network):
    steps = [TemperatureScaling(), ConformalSets(0.9)]
    model = uq.calibrate(network, TensorDataset(*overconfident(network, 2000)[1:]), steps, **NORMALISED)
    pixels, given, labels = overconfident(network, 2000)
    found = uq.evaluate(model, TensorDataset(pixels, labels), evaluations=[uq.evaluations.Sets()])
    assert found["posthoc/temperature"] == pytest.approx(3, rel=0.12)
    assert found["test/set_coverage"] == pytest.approx(0.9, abs=0.03)
    assert model(pixels).allclose((network(given) / found["posthoc/temperature"]).log_softmax(1), atol=1e-4)
    assert (steps[0].temperature, network.training) == (1, True)


def test_no_patient_both_calibrates_and_decides(network):
    class Noting(uq.posthoc.Step):
        writes = "noted"

        def __init__(self, split):
            self.split = split

        def fit(self, record):
            self.patients, self.labels = set(record.patient_names), np.bincount(record.labels)

        def apply(self, log_probs):
            return log_probs[:, 0]

    items = [{"image": torch.rand(3, 4, 6), "label": each // 3 % 4, "patient": f"p{each // 3}"} for each in range(120)]
    first, second = uq.calibrate(network, items, [Noting("val"), Noting("calibration")]).posthoc
    assert (len(first.patients), len(second.patients), first.patients & second.patients) == (20, 20, set())
    assert first.labels.tolist() == [15] * 4
    assert len(uq.calibrate(network, items, [Noting("val")]).posthoc[0].patients) == 40


def test_it_saves_predicts_files_and_exports(network, tmp_path):
    pixels, given, labels = overconfident(network, 200)
    steps, data = [TemperatureScaling(), ConformalSets(0.8), FeatureDistance(0.1)], TensorDataset(given, labels)
    with pytest.raises(InputError, match="train="):
        uq.calibrate(network, data, steps, **NORMALISED)
    train = TensorDataset(*overconfident(network, 100)[1:])
    model = uq.calibrate(network, data, steps, train=train, classes="abcd", **NORMALISED)
    for number, image in enumerate(pixels[:5]):
        save_image(tmp_path / "images" / f"{number}.png", (255 * image).round().permute(1, 2, 0))
    expected = model.table(model.predict(tmp_path / "images"))
    assert expected["p_a"].tolist() == pytest.approx(model(pixels[:5])[:, 0].exp().tolist(), abs=1e-5)

    model.save(tmp_path / "model.pt")
    again = uq.load(tmp_path / "model.pt", network=linear(4))
    pd.testing.assert_frame_equal(again.table(again.predict(tmp_path / "images")), expected)
    with pytest.raises(InputError, match="network=NETWORK"):
        uq.load(tmp_path / "model.pt")
    with pytest.raises(InputError, match="would be replaced"):
        model.save(tmp_path / "model.pt")

    model.export(tmp_path / "export", tmp_path / "images")
    done = without_torch(tmp_path / "site", tmp_path / "export" / "predict.py", tmp_path / "images", tmp_path / "o.csv")
    assert done.returncode == 0, done.stderr
    found = unstamped(pd.read_csv(tmp_path / "o.csv", keep_default_na=False))
    pd.testing.assert_frame_equal(found, expected, False, check_like=True, atol=1e-4)


def test_pictures_are_normalised_as_the_tensors_were(network):
    pixels, given, labels = overconfident(network, 60)
    pictures = [Image.fromarray((255 * each).round().byte().permute(1, 2, 0).numpy()) for each in pixels]
    ours, theirs = (
        uq.calibrate(network, list(zip(each, labels, strict=True)), [TemperatureScaling()], **NORMALISED)
        for each in (pictures, given)
    )
    assert ours.posthoc[0].temperature == pytest.approx(theirs.posthoc[0].temperature, rel=1e-4)


def test_a_random_transform_does_not_part_an_image_from_its_mask():
    class Random(torch.utils.data.Dataset):
        def __len__(self):
            return 12

        def __getitem__(self, _):
            return (image := torch.rand(1, 8, 8)), image[0] > 0.5

    network = torch.nn.Conv2d(1, 1, 1)
    torch.nn.init.constant_(network.weight, 20), torch.nn.init.constant_(network.bias, -10)
    model = uq.calibrate(network, Random(), [TemperatureScaling()], task=uq.tasks.Segmentation())
    assert model.posthoc[0].temperature <= 1


def test_masks_get_a_temperature_and_outer_masks():
    network, images = torch.nn.Conv2d(1, 1, 1), torch.rand(60, 1, 16, 16)
    torch.nn.init.constant_(network.weight, 20), torch.nn.init.constant_(network.bias, -10)
    data = DataLoader(TensorDataset(images, torch.rand_like(images) < (10 * images - 5).sigmoid()), 7)
    steps = [TemperatureScaling(), uq.tasks.OuterMasks(0.1)]
    model = uq.calibrate(network, list(data), steps, task=uq.tasks.Segmentation())
    assert model.posthoc[0].temperature == pytest.approx(2, rel=0.1)
    assert 0.03 < uq.evaluate(model, data, keep_seen=True)["test/set_missed"] < 0.1
