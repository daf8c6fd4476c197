"""A Lipschitz network's radius is sound."""

import copy
import io
from functools import partial

import lightning
import numpy as np
import pytest
import torch
from support import metrics, predictions, run
from torch.utils.data import DataLoader, TensorDataset

import uq_lightning as uq
from uq_lightning.nn.orthogonal import Fold, Orthogonal, Patches, Shift

SHAPE = (2, 7, 6)
SHORT = ("experiment=digits_lipschitz", "network.hidden=[64,32]", "trainer.max_steps=150", "optimizer.lr=1e-2")
SHORT += ("callbacks=[]", "evaluations=[]")
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}


def disturbed(architecture):
    network = architecture.build(4, SHAPE)
    with torch.no_grad():
        for weight in network.parameters():
            weight.add_(torch.randn_like(weight))
    return network


def test_a_linear_networks_radius_is_the_exact_distance():
    network, images = disturbed(uq.nn.LipschitzDense(())), torch.rand(20, *SHAPE)
    logits, rows = network(images).detach(), network.head.weight.detach()
    radii = network.verified().radius(images, logits)
    for image, own, radius in zip(images, logits, radii, strict=True):
        best = int(own.argmax())
        distance, other = min(((own[best] - own[j]) / (rows[best] - rows[j]).norm(), j) for j in range(4) if j != best)
        assert distance - 1e-4 < radius < distance
        step = torch.nn.functional.normalize(rows[other] - rows[best], dim=0).view(SHAPE)
        assert network(torch.stack([image + radius * step, image + (radius + 2e-4) * step])).argmax(1).tolist() == [
            best,
            other,
        ]


@pytest.mark.parametrize(
    "make", [partial(Orthogonal, 8, 3), partial(Orthogonal, 8, 8), partial(Orthogonal, 8, 20), Fold, Patches, Shift]
)
def test_each_layers_whole_matrix_has_norm_one(make):
    layer = make()
    for weight in layer.parameters():
        weight.data.add_(torch.randn_like(weight) / 10)
    matrix = torch.autograd.functional.jacobian(lambda x: layer(x.view(1, 3, 5, 8)).flatten(), torch.randn(120))
    values = torch.linalg.svdvals(matrix.double())
    assert 0.999 < values.min() <= values.max() < 1 + 1e-5


def test_the_bound_is_measured_and_not_assumed(monkeypatch):
    network, images = disturbed(uq.nn.LipschitzConvNet((8, 8), 2, (12,))), torch.rand(5, *SHAPE)
    frozen = network.verified()
    assert network.verified() is frozen
    assert torch.equal(frozen(images), network(images))
    whole = torch.autograd.functional.jacobian(lambda x: frozen.body[:-1](x.view(1, *SHAPE))[0], images[0].flatten())
    assert 0.9 < torch.linalg.matrix_norm(whole, 2) <= frozen.bound + 1e-6 < 1.001

    matrix = Orthogonal.matrix
    monkeypatch.setattr(Orthogonal, "matrix", lambda layer: 2 * matrix(layer))
    network.head.bias.data.add_(1)  # a change that torch does not count
    assert network.verified().bound == pytest.approx(2**5 * frozen.bound)


def test_the_room_is_far_more_than_rounding_takes():
    frozen, images = disturbed(uq.nn.LipschitzConvNet((8, 8), 2, (12,))).verified(), torch.rand(200, *SHAPE)
    exact = copy.deepcopy(frozen).double()(images.double())
    best, chosen = exact.max(1, keepdim=True)
    true = ((best - exact) / frozen.bound / frozen.distances[chosen[:, 0]]).nan_to_num(np.inf).amin(1)
    error = (frozen(images).log_softmax(1) - exact.log_softmax(1)).abs().max() / frozen.distances.max()
    lost = true - frozen.radius(images, frozen(images).log_softmax(1))
    assert 20 * error < lost[true > 0.01].min() <= lost.max() < 0.01


@pytest.mark.parametrize("side", [4, 16, 256])
def test_the_room_is_the_textbook_bound_on_a_sum_of_so_many_products(side):
    """Equal terms round the same way each time, so one sum from left to right comes near that bound."""
    network, images, count = uq.nn.LipschitzDense(()).build(2, (1, side, side)), torch.ones(1, 1, side, side), side**2
    network.head.weight.data = torch.tensor([[0.7], [0.0]]).repeat(1, count) / side
    network.head.bias.data.zero_()
    terms = network.head.weight[0].detach().numpy() / 2
    exact, in_order = terms.sum(dtype=np.float64), terms.cumsum()[-1]
    radius = network.verified().radius(images, torch.tensor([[in_order, 0.0]])).item()
    assert 0.7 * radius < exact - abs(in_order - exact)
    assert in_order - 0.7 * radius == pytest.approx(3 * count * 2.0**-24 * exact, rel=0.02, abs=2e-5)


def test_a_wide_layers_room_grows_covers_rounding_and_leaves_a_radius():
    lost = []
    for side in (8, 32, 100):
        frozen = uq.nn.LipschitzDense((4,)).build(2, (1, side, side)).verified()
        first, head = frozen.body[1], frozen.body[-1]
        images = 0.5 + first.weight.sign()[:, None].view(4, 1, side, side) / side  # of one length, and no term cancels
        features = (images.double() - 0.5).flatten(1) @ first.weight.double().T
        exact = head.weight.double() @ Fold()(features).T + head.bias.double()[:, None]
        slope = frozen.bound * frozen.distances[0, 1]
        true, logits = (exact[0] - exact[1]).abs() / slope, frozen(images)
        lost.append((true - frozen.radius(images, logits)).min())
        assert 2 * (logits - exact.T).abs().sum(1).max() / slope < lost[-1] < 1e-3
    assert lost == sorted(lost)


def test_another_layer_is_refused():
    network = disturbed(uq.nn.LipschitzDense((8,)))
    network.body[2] = torch.nn.GELU()
    with pytest.raises(uq.InputError, match="GELU has been replaced"):
        network.verified()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lipschitz")
    assert run("uq-train", *SHORT, f"output_dir={folder}") == 0
    return folder


def test_no_attack_is_inside_a_radius_after_saving_and_export(trained):
    table, model = predictions(trained), uq.load(trained)
    right = table["label"] == table["prediction"]
    assert metrics(trained)["test/certified_accuracy@0.25"] == (right & (table["radius"] >= 0.25)).mean() > 0.7
    assert "no α" in (trained / "report.html").read_text(encoding="utf-8")

    images = torch.from_numpy(uq.data.Digits().read().pixels[table["id"].astype(int)[:60]] / 16).float()
    record = model.predict(images)
    np.testing.assert_allclose(record.radius, table["radius"][:60], atol=2e-5)
    classes, radii = torch.from_numpy(record.predicted), torch.from_numpy(record.radius)
    distances = uq.smoothing.ddn_distance(model.network.verified(), images, classes)
    assert (radii < distances).all()
    assert (radii / distances).median() > 0.5  # so the attack is strong enough to find a fault

    torch.export.save(torch.export.export(model.network.verified(), (images,)), file := io.BytesIO())
    exported = torch.export.load(file).module()
    attacked = uq.smoothing.pgd(model.network, images, classes, radii.float(), steps=50)
    assert torch.equal(exported(attacked).argmax(1), classes)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("predictor=noise", "would void it"),
        ("inference.precision=bfloat16", "verified in float32"),
    ],
)
def test_what_would_void_the_radius_is_refused(tmp_path, capsys, setting, cause):
    assert run("uq-train", *SHORT, setting, f"output_dir={tmp_path}") == 2
    assert cause in capsys.readouterr().err


def unlabelled(module, batch):
    return batch._replace(labels=torch.zeros_like(batch.labels)) if module.training else batch


def test_a_student_learns_without_labels(trained, tmp_path, monkeypatch):
    read = uq.training.HeatModule.read
    monkeypatch.setattr(uq.training.HeatModule, "read", lambda self, batch: unlabelled(self, read(self, batch)))
    student = ("model=heat_lipschitz", f"checkpoint={trained}", "network.widths=[8]", "network.hidden=[32]")
    assert run("uq-train", *student, "augmentation=none", *SHORT[2:], f"output_dir={tmp_path}") == 0
    assert uq.load(tmp_path).architectures == [uq.nn.LipschitzConvNet((8,), 2, (32,))]
    assert metrics(tmp_path)["test/certified_accuracy@0.25"] > 0.6


def test_the_callback_in_ones_own_trainer():
    network, images = disturbed(uq.nn.LipschitzDense((8,))), torch.rand(40, *SHAPE)
    frozen = network.verified()
    radii = frozen.radius(images, frozen(images))
    loader, middle = DataLoader(TensorDataset(images, frozen(images).argmax(1)), 16), float(radii.quantile(0.5))

    def validated(network, callback):
        trainer = lightning.Trainer(callbacks=[callback], precision="bf16-mixed", **QUIET)
        return trainer.validate(uq.training.ClassifierModule(network), loader, verbose=False)[0]

    for callback in (partial(uq.callbacks.CertifiedAccuracy, sigma, [middle]) for sigma in (None, middle)):
        assert (found := validated(network, callback()))[f"val/certified_accuracy@{middle:g}"] == 0.5
    assert f"val/smoothed_certified_accuracy@{middle:g}" in found
    with pytest.raises(uq.InputError, match="needs a sigma"):
        validated(torch.nn.Sequential(network, torch.nn.Linear(4, 4)), uq.callbacks.CertifiedAccuracy())
