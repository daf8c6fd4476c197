"""The callbacks on a LightningModule that knows nothing of them."""

import json
import subprocess
import sys
from pathlib import Path

import lightning
import pytest
import torch
import wandb
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from stock import (
    GENTLE,
    MEAN,
    STD,
    Stock,
    Stream,
    among,
    by_hand,
    examples,
    loader,
    network,
    normalise,
    three,
    trainer,
    validated,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader

import uq_lightning as uq
from uq_lightning.callbacks import Calibration, CertifiedAccuracy, Evaluate, TestTimeAugmentation

IMAGES, LABELS = examples()


@pytest.fixture(scope="module")
def plain():
    return validated(Stock(), loader(), *three())


def test_the_figures_are_those_of_their_definitions(plain):
    model = network().eval()
    expected = by_hand(model(IMAGES), LABELS)
    drawn = uq.predictors.TestTimeAugmentation(model, GENTLE, draws=5)(IMAGES).double().exp()
    predicted = drawn.median(1).values.argmax(1)
    wrong, medians = (predicted != LABELS).double(), drawn.median(1).values
    first, second = (medians / medians.sum(1, keepdim=True)).topk(2).values.T
    expected["val/tta_accuracy"] = 1 - wrong.mean().item()
    expected["val/tta_accuracy_one_pass"] = (model(IMAGES).argmax(1) == LABELS).double().mean().item()
    expected["val/tta_aurc"] = (wrong[(second - first).argsort()].cumsum(0) / torch.arange(1, 22)).mean().item()
    classes, radii, _ = uq.smoothing.certify_staged(model, IMAGES, 0.25, [0.1], 200)
    expected["val/certified_accuracy@0.1"] = ((classes == LABELS) & (radii >= 0.1)).double().mean().item()
    assert all(value > 0 for value in expected.values())
    assert among(plain, expected) == pytest.approx(expected, rel=1e-5)


def test_a_test_has_the_same_figures(plain):
    (found,) = trainer(*three()).test(Stock(), loader(), verbose=False)
    assert found == {key.replace("val/", "test/"): value for key, value in plain.items()}


class ByKey(Stock):
    def validation_step(self, batch, batch_idx):
        self(next(iter(batch.values())))


class Headless(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = network()

    def validation_step(self, batch, batch_idx):
        self.body(batch[0])


class WithFeatures(Stock):
    def forward(self, images):
        return {"scores": self.model(images), "features": images}


class Normalising(nn.Module):
    def forward(self, images):
        return images * STD.view(3, 1, 1) + MEAN.view(3, 1, 1)


def dicts(image, label):
    return DataLoader([{image: each, label: LABELS[n], "name": str(n)} for n, each in enumerate(IMAGES)], 8)


@pytest.mark.parametrize(
    ("module", "data", "options"),
    [
        (ByKey, dicts("pixel_values", "labels"), {}),
        (ByKey, dicts("scan", "grade"), {"unpack": lambda batch: (batch["scan"], batch["grade"])}),
        (Stock, loader(IMAGES, nn.functional.one_hot(LABELS).float(), torch.arange(21), size=5), {}),
        (Stock, DataLoader(Stream(IMAGES, LABELS), 4), {}),
        (Stock, iter(loader()), {}),
        (Headless, loader(), {"network": lambda module: module.body}),
        (WithFeatures, loader(), {"network": lambda module: lambda images: module(images)["scores"]}),
        (
            lambda: Stock(nn.Sequential(Normalising(), network())),
            loader(normalise(IMAGES), LABELS),
            {"mean": MEAN.tolist(), "std": STD},
        ),
    ],
    ids=["dict", "unpack", "one-hot", "iterable", "iterator", "network", "function", "normalised"],
)
def test_another_form_of_the_same_gives_the_same(plain, module, data, options):
    assert validated(module(), data, *three(**options)) == pytest.approx(plain, rel=1e-4)


@pytest.mark.parametrize(
    ("module", "data", "callback", "message"),
    [
        (ByKey(), dicts("scan", "grade"), 0, "unpack="),
        (Headless(), loader(), 0, "network="),
        (WithFeatures(), loader(), 0, "gives a dict"),
        (Stock(), loader(IMAGES, LABELS + 1), 0, "labels run from 1 to 3"),
        (Stock(nn.Sequential(network(), nn.Softmax(1))), loader(), 0, "gives probabilities"),
        (Stock(), loader(normalise(IMAGES), LABELS), 1, "mean= and std="),
        (Stock(), loader(normalise(IMAGES), LABELS), 2, "mean= and std="),
    ],
)
def test_the_sanity_check_names_what_is_wrong(module, data, callback, message):
    module.training_step = lambda batch: pytest.fail("It has begun to train.")
    module.configure_optimizers = lambda: torch.optim.SGD(module.parameters())
    with pytest.raises(uq.InputError, match=message):
        trainer(three()[callback], max_epochs=1).fit(module, loader(), data)
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules())


def test_one_logit_is_a_binary_classifier():
    model, labels = network(1).eval(), (LABELS == 0).float()
    found = validated(Stock(model), loader(IMAGES, labels[:, None]), *three())
    assert found["val/nll"] == pytest.approx(nn.BCEWithLogitsLoss()(model(IMAGES)[:, 0], labels).item())


def test_a_predictor_as_the_network_pools_in_its_own_way():
    predictor = uq.predictors.TestTimeAugmentation(network(), GENTLE, draws=5)
    found = validated(Stock(), loader(), Calibration(network=lambda module: predictor))
    expected = by_hand(predictor.pool(predictor(IMAGES)), LABELS)
    assert among(found, expected) == pytest.approx(expected, rel=1e-5)


def test_each_loader_has_its_own_figures(plain):
    other = examples(10, seed=1)
    found = validated(Stock(), {"here": loader(), "there": loader(*other)}, *three())
    expected = {f"{key}/dataloader_idx_0": value for key, value in plain.items()}
    assert among(found, expected) == expected
    assert found["val/ece/dataloader_idx_1"] == pytest.approx(by_hand(network().eval()(other[0]), other[1])["val/ece"])


@pytest.mark.parametrize("make", [Stock, lambda: uq.training.ClassifierModule(network())], ids=["stock", "ours"])
@pytest.mark.parametrize(("precision", "gap"), [("bf16-mixed", 0.02), ("bf16-true", 0.02), ("64-true", 1e-6)])
def test_another_precision_changes_the_figures_by_rounding(plain, make, precision, gap):
    found = validated(make(), loader(), *three(), precision=precision)
    assert found["val/nll"] == pytest.approx(plain["val/nll"], abs=gap)
    for key in ("val/tta_accuracy", "val/certified_accuracy@0.1"):
        assert found[key] == pytest.approx(plain[key], abs=0.1)


def test_max_images_is_one_sample_whatever_the_batches():
    seen = []

    def note(trial):
        seen.append((trial.images.items.tolist(), trial.images[range(6)].images))
        return uq.evaluations.ReportSection("")

    found = [validated(Stock(), loader(size=n), *three(max_images=6), Evaluate([note], max_images=6)) for n in (2, 21)]
    assert found[0] == pytest.approx(found[1], rel=1e-5)
    (rows, images), (again, _) = seen
    assert rows == again != list(range(6))
    assert images.equal(IMAGES[rows])
    expected = by_hand(network().eval()(images), LABELS[rows])
    assert among(found[0], expected) == pytest.approx(expected, rel=1e-5)


def test_attacks_run_in_inference_mode():
    model, attacks = network().eval(), uq.evaluations.Attacks(methods=["ddn"], steps=10)
    classes = model(IMAGES).argmax(1)
    distances = uq.smoothing.ddn_distance(model, IMAGES, classes, 10)
    found = validated(Stock(), loader(), Evaluate([attacks]))
    assert found["val/attack_distance_median"] == pytest.approx((distances * (classes == LABELS)).median().item())
    with torch.inference_mode():
        assert uq.smoothing.ddn_distance(model, IMAGES.clone(), classes.clone(), 10).equal(distances)


def test_training_is_as_it_is_without_them():
    def trained(*callbacks):
        torch.manual_seed(0)
        module = Stock()
        trainer(*callbacks, max_epochs=2).fit(module, DataLoader(loader().dataset, 7, shuffle=True), loader())
        return module.state_dict(), torch.get_rng_state(), [layer.training for layer in module.modules()]

    torch.testing.assert_close(trained(*three()), trained(), rtol=0, atol=0)


def rows_of(key, rows):
    def note(trainer, module):
        if not trainer.sanity_checking:
            rows.append(trainer.callback_metrics.get(key))

    return LambdaCallback(on_validation_end=note)


def test_the_best_checkpoint_is_that_of_the_lowest_ece(tmp_path):
    best, rows = ModelCheckpoint(tmp_path, monitor="val/ece"), []
    rare = TestTimeAugmentation(GENTLE, draws=2, every_n_validations=3)
    fit = trainer(Calibration(), rare, best, rows_of("val/ece", rows), max_epochs=4, enable_checkpointing=True)
    fit.fit(Stock(), loader(), loader())
    assert best.best_model_score == min(rows) < max(rows)
    kept = Stock.load_from_checkpoint(best.best_model_path, weights_only=True).eval()
    assert by_hand(kept(IMAGES), LABELS)["val/ece"] == pytest.approx(min(rows).item(), rel=1e-5)


def test_early_stopping_sees_the_figures():
    fit = trainer(Calibration(), EarlyStopping("val/ece", min_delta=1, patience=2), max_epochs=9)
    fit.fit(Stock(), loader(), loader())
    assert fit.current_epoch == 3


def test_every_nth_validation_is_counted_across_a_resumption(tmp_path):
    epochs = []

    def fitted(stop, checkpoint=None):
        def note(trial):
            epochs.append(fit.current_epoch + 1)
            return uq.evaluations.ReportSection("")

        def stopping(trainer, module):
            trainer.should_stop = trainer.current_epoch + 1 == stop

        callbacks = Evaluate([note], every_n_validations=3), LambdaCallback(on_train_epoch_end=stopping)
        fit = trainer(*callbacks, max_epochs=7, num_sanity_val_steps=0)
        fit.fit(Stock(), loader(), loader(), ckpt_path=checkpoint, weights_only=True)
        fit.save_checkpoint(tmp_path / "last.ckpt")

    fitted(4)
    fitted(7, tmp_path / "last.ckpt")
    assert epochs == [3, 6, 7]


def test_two_callbacks_of_one_kind_need_a_prefix(plain):
    def two(**options):
        return CertifiedAccuracy(0.25, [0.1], 200), CertifiedAccuracy(2.0, [0.1], 200, **options)

    with pytest.raises(uq.InputError, match="Two callbacks log val/abstention_rate"):
        validated(Stock(), loader(), *two())
    found, key = validated(Stock(), loader(), *two(prefix="wide_")), "certified_accuracy@0.1"
    assert found[f"val/wide_{key}"] < found[f"val/{key}"] == plain[f"val/{key}"]


def test_a_figure_that_the_module_logs_stays_its_own(plain):
    class Logging(Stock):
        def validation_step(self, batch, batch_idx):
            self.log("val/nll", -1.0, batch_size=1)

    with pytest.warns(UserWarning, match="logs val/nll itself"):
        found = validated(Logging(), loader(), Calibration())
    assert (found["val/nll"], found["val/ece"]) == (-1, plain["val/ece"])
    for count in (2, 3, 5):  # the samples' NLL lies on either side of the whole set's
        found = validated(uq.training.ClassifierModule(network()), loader(), Calibration(max_images=count))
        assert found["val/nll"] == pytest.approx(plain["val/nll"])


def test_loggers_get_the_figures_and_the_charts(plain, tmp_path):
    board, offline = TensorBoardLogger(tmp_path), WandbLogger(save_dir=tmp_path, offline=True)
    try:
        validated(Stock(), loader(), Calibration(), logger=[board, offline])
    finally:
        wandb.finish()
    events = EventAccumulator(board.log_dir).Reload()
    assert events.Scalars("val/ece")[0].value == pytest.approx(plain["val/ece"])
    assert events.Tags()["images"] == ["charts/val/reliability"]
    (record,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    line = [Path(sys.executable).with_name("wandb"), "leet", "summary", record, "--keys", "*"]
    assert json.loads(subprocess.check_output(line))["summary"]["val/ece"] == pytest.approx(plain["val/ece"])
    assert list(record.parent.glob("files/media/table/*/charts/val/reliability*.json"))
