"""The out-of-distribution benchmark, on anyone's network, against pytorch-ood."""

import lightning
import numpy as np
import pytest
import torch
from pytorch_ood import detector
from pytorch_ood.metrics import OODMetrics
from support import metrics, run, save_image
from torch.utils.data import DataLoader, TensorDataset

import uq_lightning as uq
from uq_lightning.core.errors import InputError
from uq_lightning.metrics.discrimination import false_positive_rate
from uq_lightning.metrics.intervals import bootstrap_interval, false_positive_rates, percentile_interval
from uq_lightning.metrics.patients import effective_patients

NORMALISED = {"mean": 0.5, "std": 0.1}
Unfamiliar = uq.evaluations.Unfamiliar


def data(count, spread=0.6):
    labels = torch.arange(count) % 3
    pixels = 0.4 + spread * (torch.rand(count, 3, 4, 6) - 0.5) + 0.1 * torch.eye(3)[labels, :, None, None]
    return TensorDataset((pixels.clamp(0, 1) - 0.5) / 0.1, labels)


class Network(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(72, 8), torch.nn.Softplus())
        self.head, self.passes = torch.nn.Linear(8, 3), 0

    def forward(self, images):
        self.passes += len(images)
        return self.head(self.encoder(images))

    def validation_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])


def test_every_baseline_is_pytorch_oods_and_its_detectors_plug_in():
    network, train, test, sets = Network(), data(200), data(60), {"near": data(50, 0.8), "far": data(40, 2)}
    theirs = {
        "msp": detector.MaxSoftmax(network),
        "max_logit": detector.MaxLogit(network),
        "energy": detector.EnergyBased(network),
        "mahalanobis": detector.Mahalanobis(network.encoder).fit(DataLoader(train, 50)),
        "knn": detector.KNN(network.encoder, k=5).fit(DataLoader(train, 50)),
    }
    plugged = {"their_energy": theirs["energy"], "odin": detector.ODIN(network)}
    evaluation = Unfamiliar(sets, reference=train, scores=plugged, neighbours=5)
    found = uq.evaluate(network, test, evaluations=[evaluation], **NORMALISED)
    for name, others in sets.items():
        for score, function in (theirs | plugged).items():
            expected = OODMetrics()
            expected.update(function(test.tensors[0]), test.tensors[1])
            expected.update(function(others.tensors[0]), torch.full((len(others),), -1))
            key, expected = f"test/unfamiliar/{name}/{score}", expected.compute()
            assert found[f"{key}/auroc_low"] < found[f"{key}/auroc"] == pytest.approx(expected["AUROC"], abs=1e-3)
            assert found[f"{key}/fpr95"] == pytest.approx(expected["FPR95TPR"], abs=1e-6)
            assert found[f"{key}/aupr"] == pytest.approx(expected["AUPR-OUT"], abs=0.02)  # theirs is a trapezoid
        best = max(found[f"test/unfamiliar/{name}/{score}/auroc"] for score in theirs)
        key = f"test/unfamiliar/{name}/odin/auroc"
        assert found[f"{key}_difference_low"] < found[f"{key}_difference"] == pytest.approx(found[key] - best)


def test_the_resampled_rates_are_the_plain_bootstraps():
    random = np.random.default_rng(0)
    positive, groups = np.arange(240) >= 120, np.arange(240) // 2
    scores = (random.normal(size=(2, 240)) + 2 * positive).round(1)
    for own, rates in zip(scores, false_positive_rates(scores, positive, groups, 200), strict=True):
        assert percentile_interval(rates, 200, effective_patients(groups)) == bootstrap_interval(
            false_positive_rate, (own, positive), groups, 200
        )


def test_a_callback_takes_a_folder_and_one_pass_for_all_five(tmp_path):
    for number in range(7):
        save_image(tmp_path / f"{number}.png", np.random.default_rng(number).integers(2, size=(4, 6, 3)) * 255)
    network, train, test = Network(), data(100), data(30)
    evaluation = Unfamiliar({"folder": tmp_path}, reference=train)
    callback = uq.callbacks.Evaluate([evaluation], **NORMALISED)
    trainer = lightning.Trainer(logger=False, callbacks=[callback], accelerator="cpu", enable_progress_bar=False)
    (found,) = trainer.validate(network, DataLoader(test, 10), verbose=False)
    assert found["val/unfamiliar/folder/mahalanobis/auroc"] > 0.9
    assert network.passes <= 30 + (100 + 30 + 7) + 11  # the step's own, ours, and those that check the step
    expected = uq.evaluate(network, test, evaluations=[evaluation], **NORMALISED)
    assert found == pytest.approx({key: expected[key.replace("val/", "test/")] for key in found})


def test_a_predictors_own_score_is_measured():
    class Bright(uq.predictors.OnePass):
        def scores(self, draws):
            return {"first": draws[:, 0, 0]}

    images = TensorDataset(torch.rand(9, 3, 4, 6), torch.arange(9) % 3)
    found = uq.evaluate(Bright(Network()), images, evaluations=[Unfamiliar(TensorDataset(torch.rand(5, 3, 4, 6)))])
    assert {"test/unfamiliar/first/auroc", "test/unfamiliar/energy/auroc"} <= set(found)


def test_what_would_give_a_wrong_table_is_refused():
    given = {"network": Network(), "dataset": data(9), **NORMALISED}
    with pytest.raises(InputError, match="both write"):
        uq.evaluate(evaluations=[Unfamiliar(data(5)), Unfamiliar(data(5))], **given)
    with pytest.raises(InputError, match="one number for each"):
        uq.evaluate(evaluations=[Unfamiliar(data(5), scores={"mine": torch.sum})], **given)
    with pytest.raises(InputError, match="The test images are"):
        uq.evaluate(evaluations=[Unfamiliar(TensorDataset(4 * torch.rand(5, 3, 6, 4)))], **given)


def test_the_command_takes_named_folders_and_the_models_own_training_images(digits_run, tmp_path):
    for number in range(6):
        save_image(tmp_path / "noise" / f"{number}.png", np.random.default_rng(number).integers(256, size=(8, 8)))
        save_image(tmp_path / "white" / f"{number}.png", np.full((8, 8), 200 + number))
    sets = f"evaluations.unfamiliar.images={{a:{tmp_path}/noise,b:{tmp_path}/white}}"
    settings = ("repeat=false", "evaluations=unfamiliar", sets, "evaluations.unfamiliar.max_images=40")
    assert run("uq-eval", f"checkpoint={digits_run}", *settings, f"output_dir={tmp_path}/out") == 0
    found = metrics(tmp_path / "out")
    assert min(found[f"test/unfamiliar/{name}/{score}/auroc"] for name in "ab" for score in ("knn", "distance")) > 0.8
