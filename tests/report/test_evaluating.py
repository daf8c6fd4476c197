"""`uq.evaluate`, and the forms in which a model takes images."""

import numpy as np
import pytest
import torch
from PIL import Image
from stock import GENTLE, MEAN, STD, Stream, among, by_hand, examples, loader, network, normalise
from support import metrics, predictions, save_image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler
from torchvision.datasets import ImageFolder

import uq_lightning as uq
from uq_lightning.models import Model

IMAGES, LABELS = examples()
IMAGES = (255 * IMAGES).round() / 255
DATASET = TensorDataset(IMAGES, LABELS)
PICTURES = [Image.fromarray((255 * image).round().byte().permute(1, 2, 0).numpy()) for image in IMAGES]
EXPECTED = by_hand(network().eval()(IMAGES), LABELS, "test/")
QUICK = {"evaluations": [uq.evaluations.Calibration()]}


def test_it_writes_the_report_and_leaves_the_network_alone(tmp_path):
    model = network()
    state, patients = torch.get_rng_state(), [f"p{n // 2}" for n in range(21)]
    figures = uq.evaluate(model, DATASET, tmp_path, classes=["red", "green", "blue"], patients=patients)
    assert model.training
    assert torch.get_rng_state().equal(state)
    torch.testing.assert_close(model.state_dict(), network().state_dict(), rtol=0, atol=0)
    assert among(figures, EXPECTED) == pytest.approx(EXPECTED, rel=1e-5)
    assert figures == metrics(tmp_path)
    table = predictions(tmp_path)
    np.testing.assert_allclose(table[["p_red", "p_green", "p_blue"]], model.eval()(IMAGES).softmax(1).detach(), 1e-5)
    assert table["patient"].tolist() == patients
    assert "Reliability diagram" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "data",
    [
        DataLoader(DATASET, 8, shuffle=True, drop_last=True),
        list(loader(IMAGES, LABELS)),
        Stream(IMAGES, LABELS),
        [{"image": picture, "label": int(label)} for picture, label in zip(PICTURES, LABELS, strict=True)],
    ],
    ids=["shuffled", "batches", "iterable", "PIL"],
)
def test_each_image_counts_once_in_any_form(data):
    assert among(uq.evaluate(network(), data, **QUICK), EXPECTED) == pytest.approx(EXPECTED, rel=1e-5)


def test_images_may_differ_in_size():
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    items = [(image[:, : 2 + n % 3] * 9, LABELS[n]) for n, image in enumerate(IMAGES)]
    expected = by_hand(torch.stack([image.mean((1, 2)) for image, _ in items]), LABELS, "test/")
    with pytest.warns(UserWarning, match=r"not in \[0, 1\]"):
        assert among(uq.evaluate(model, DataLoader(items), **QUICK), expected) == pytest.approx(expected, rel=1e-5)


def test_one_logit_is_a_binary_classifier():
    model, labels = network(1).eval(), LABELS == 0
    expected = nn.BCEWithLogitsLoss()(model(IMAGES)[:, 0], labels.float()).item()
    assert uq.evaluate(model, TensorDataset(IMAGES, labels), **QUICK)["test/nll"] == pytest.approx(expected)


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: Stream(*data.tensors)], ids=["indexed", "iterable"])
def test_radii_are_in_pixel_units_when_the_data_is_normalised(wrap):
    model, certified = network().eval(), [uq.evaluations.CertifiedAccuracy(0.25, [0.1], 200, staged=False)]
    data = wrap(TensorDataset(normalise(IMAGES), LABELS))
    classes, radii = uq.smoothing.certify(uq.nn.Normalised(model, MEAN, STD), IMAGES, 0.25, 200)
    figures = uq.evaluate(model, data, evaluations=certified, mean=MEAN, std=STD)
    assert figures["test/certified_radius_mean"] == pytest.approx((radii * (classes == LABELS)).mean().item())
    with pytest.raises(uq.InputError, match="mean= and std="):
        uq.evaluate(model, data, evaluations=certified)


def test_a_predictor_pools_and_ranks_in_its_own_way(tmp_path):
    class Widest(uq.predictors.TestTimeAugmentation):
        def scores(self, draws):
            return {"range": (draws.amax(1) - draws.amin(1)).amax(1)}

    predictor = Widest(network(), GENTLE, draws=5)
    predictor.uncertainty = "range"
    drawn = predictor(IMAGES)
    figures = uq.evaluate(predictor, DATASET, tmp_path, **QUICK)
    assert figures["test/nll"] == pytest.approx(by_hand(predictor.pool(drawn), LABELS)["val/nll"], rel=1e-5)
    np.testing.assert_allclose(predictions(tmp_path)["uncertainty"], predictor.scores(drawn)["range"], 1e-4)
    assert "range" in (tmp_path / "scores.csv").read_text().partition("\n")[0].split(",")


@pytest.fixture
def model():
    model = Model(uq.nn.SmallConvNet((2,), 1, 4), uq.tasks.Multiclass(uq.data.Classes(tuple("abc"))), uq.data.Resize(4))
    model.posthoc = (uq.posthoc.TemperatureScaling(0.1),)
    return model.eval()


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / "abc"[label] / f"{n:02}.png" for n, label in enumerate(LABELS)]
    for path, picture in zip(paths, PICTURES, strict=True):
        save_image(path, picture)
    return paths


def test_a_model_preprocesses_pictures_and_files_alike(model, files, tmp_path):
    record = model.predict(files)
    assert record.ids.tolist() == list(map(str, files))
    np.testing.assert_array_equal(model.predict(PICTURES).probs, record.probs)
    np.testing.assert_allclose(model.predict(PICTURES[3]).probs, model.predict(files[3]).probs)
    expected = by_hand(torch.from_numpy(record.log_probs), LABELS, "test/")
    assert among(uq.evaluate(model, ImageFolder(tmp_path), **QUICK), expected) == pytest.approx(expected, rel=1e-5)


def test_a_tensor_skips_the_preprocessing_and_must_fit(model):
    for use in (model.predict, lambda images: uq.evaluate(model, TensorDataset(images, LABELS))):
        for images in (IMAGES, normalise(IMAGES[..., :4])):
            with pytest.raises(uq.InputError, match="skips the stored preprocessing"):
                use(images)


def test_a_dataset_that_numbers_the_classes_otherwise_is_refused(model, files, tmp_path):
    (tmp_path / "a").rename(tmp_path / "z")
    model.task = model.task.with_classes(uq.data.Classes(tuple("zbc")))
    with pytest.raises(uq.InputError, match="numbers its classes b, c, z, and the model z, b, c"):
        uq.evaluate(model, ImageFolder(tmp_path))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DataLoader(DATASET, 8, sampler=WeightedRandomSampler([1.0] * 21, 21)), {}, "with replacement"),
        (IMAGES, {}, "must be a Dataset"),
        (DATASET, {"patients": [1, 2]}, "2 patients for 21 images"),
        (DATASET, {"classes": ["a", "b"]}, "gives 3 classes, and 2 are named"),
        (DATASET, {"mean": 0.5}, "both mean and std"),
        ([], {}, "no images"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises(uq.InputError, match=message):
        uq.evaluate(network(), data, **options)
