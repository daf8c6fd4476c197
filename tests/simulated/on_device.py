"""Tests on the stand-in for a GPU, which `test_simulated.py` runs in a process of their own."""

import copy
import math
from functools import partial

import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.strategies import SingleDeviceStrategy
from shortcuts import blank_charts
from simulated.device import DEVICE, own_random_numbers, traffic, waits
from support import PLAIN, QUICK, clinic, metrics, predictions, run
from torch.utils.data import DataLoader, TensorDataset

import uq_lightning as uq
from uq_lightning.core import hardware
from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import describe, rebuild
from uq_lightning.models.model import Model
from uq_lightning.nn.snapshots import snapshots_in

hardware.choose_device = lambda accelerator="auto": DEVICE  # before any job has imported it


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer(**options):
    return Trainer(**options | {"accelerator": Accelerator(), "strategy": SingleDeviceStrategy(DEVICE)})


@pytest.fixture(autouse=True)
def _commands_use_it(monkeypatch):
    monkeypatch.setattr("uq_lightning.training.trainer.Trainer", trainer)


def network():
    return uq.nn.SmallConvNet(widths=(4,), hidden=8, dropout=0.3).build(classes=3, shape=(3, 8, 8))


def test_the_stand_in_refuses_mixed_devices_and_sees_each_wait():
    ones = torch.ones(3, device=DEVICE)
    with pytest.raises(RuntimeError, match="two devices"):
        ones + torch.ones(3)
    with pytest.raises(RuntimeError, match="generator"):
        ones.normal_(generator=torch.Generator())
    with traffic() as events:
        ones.sum().item(), ones.cpu(), ones[ones > 0], torch.ones(2).to(DEVICE), ones[torch.arange(2)]
        torch.ones(2).to(DEVICE, non_blocking=True), (2 * ones).exp()
    assert [event[0] for event in events] == ["read"] * 3 + ["upload"] * 2 + ["queued upload"]


SHORT = ("trainer.max_steps=8", "trainer.log_every_n_steps=4", "trainer.val_check_interval=1.0")
SHORT += ("callbacks=[]", "evaluations=[]", "batch_size=8", "workers=0")  # the teacher's run starts workers
SMALL_SPLITS = ("split.test=0.01", "split.val=0.02")  # each batch is slow on the stand-in, whatever its size
FLOW = ("experiment=digits_flow", "network.hidden=[8]")
ONE_STEP = "solver.step=1"
EULER = "model.likelihood.solver.method=euler"
HEAT = ("experiment=digits_heat", "checkpoint={teacher}")
SWAG = ("randomness=swag", "randomness.count=2", "predictor=swag", "predictor.draws=2", "predictor.batches=1")
TWO_DRAWS = ("predictor=augmentation", "predictor.draws=2")
RECIPES = {
    "classifier": PLAIN,
    **{name: (*PLAIN, f"perturbation={name}") for name in ("noise", "adversarial", "smoothadv", "fgsm")},
    "variational": (*PLAIN, "randomness=variational", "predictor=variational", "predictor.draws=2"),
    "dropout": (*PLAIN, "randomness=dropout", "predictor=dropout", "predictor.draws=2"),
    "heat": HEAT,
    "heat with a penalty": (*HEAT, "model.loss.factor=0.25", "model.loss.steps=2"),
    "flow": (*FLOW, ONE_STEP, "model.likelihood.solver.tolerance=0.1"),
    "flow matching": ("experiment=digits_flow_matching", "network.widths=[2,2]", EULER),
    "lipschitz": ("experiment=digits_lipschitz", "network=lipschitz_conv", "network.hidden=[8]"),
    "findings": ("experiment=digits_multilabel", *PLAIN[1:3], "predictor=laplace", "predictor.draws=2"),
    "numbers": ("experiment=digits_regression", *PLAIN[1:3], *SWAG),
    "masks": ("experiment=digits_segmentation", PLAIN[1], "augmentation.shift=0.1", *TWO_DRAWS),
    "flow with the adjoint": (*FLOW, EULER, "solver=rk4_adjoint", ONE_STEP),
}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """A whole run with its callbacks, post-hoc steps and report."""
    folder = tmp_path_factory.mktemp("teacher")
    rules = ("sets=aps", "familiarity=distance", "trainer.max_steps=10", "split.test=0.05", "split.val=0.05")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("uq_lightning.training.trainer.Trainer", trainer)
        blank_charts(patch)
        assert run("uq-train", *QUICK, *rules, f"output_dir={folder}") == 0
    return folder


@pytest.mark.parametrize("recipe", RECIPES)
def test_no_step_of_uq_train_waits_for_the_device_unless_it_logs(recipe, teacher, tmp_path, monkeypatch):
    from uq_lightning.training.module import TrainingModule

    starts = []
    with traffic() as events:
        monkeypatch.setattr(TrainingModule, "on_train_batch_start", lambda *_: starts.append(len(events)))
        settings = [each.format(teacher=teacher) for each in RECIPES[recipe]]
        splits = () if "heat" in recipe else SMALL_SPLITS  # a student keeps its teacher's splits
        assert run("uq-train", *settings, *SHORT, *splits, f"output_dir={tmp_path}") == 0
    steps = {number + 1: waits(events[starts[number] : starts[number + 1]]) for number in range(7)}
    assert [steps[number] for number in (2, 3, 5, 6, 7)] == [[]] * 5
    assert steps[4]


def test_a_model_gives_the_same_figures_on_either_device(teacher, tmp_path):
    checks = ("evaluations=[discrimination,certified,attacks]", "evaluations.certified.draws=100", "sigma=0.25")
    checks += ("evaluations.certified.max_images=4", "evaluations.attacks.max_images=4", "evaluations.attacks.steps=3")
    assert run("uq-eval", f"checkpoint={teacher}", *checks, f"output_dir={tmp_path}") == 0
    assert metrics(tmp_path)["test/accuracy"] == metrics(teacher)["test/accuracy"]
    assert len(predictions(tmp_path)) == metrics(teacher)["test/images"]
    images = torch.rand(6, 1, 8, 8)
    there, here = (uq.load(teacher, device).predict(images) for device in (DEVICE, torch.device("cpu")))
    assert there.probs == pytest.approx(here.probs, abs=1e-5)
    assert there.scores["distance"] == pytest.approx(here.scores["distance"], rel=1e-4)
    assert there.sets.tolist() == here.sets.tolist()


@pytest.mark.parametrize("validates", [False, True])
def test_a_nan_between_logging_steps_is_named_and_never_saved(tmp_path, validates):
    module = uq.training.ClassifierModule(network())

    def spoil(trainer, *_):
        if trainer.global_step == 4:
            next(module.parameters()).data.fill_(math.nan)

    saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=None if validates else 3, save_top_k=-1)
    fit = trainer(
        max_epochs=3,
        logger=False,
        val_check_interval=3 if validates else None,
        callbacks=[LambdaCallback(on_train_batch_start=spoil), saving],
    )
    data = DataLoader(TensorDataset(torch.rand(40, 3, 8, 8), torch.arange(40) % 3), 4)
    with pytest.raises(InputError, match="nan at step 5"):
        fit.fit(module, data, data if validates else None)
    assert [path.name for path in tmp_path.glob("*.ckpt")] == ["step=3.ckpt"]


def variational(plain):
    uq.nn.GaussianWeights().add_to(plain)
    return plain


POOL = torch.rand(9, 3, 8, 8, generator=torch.Generator().manual_seed(0))
PREDICTORS = {
    "augmentation": partial(uq.predictors.TestTimeAugmentation, augment=uq.data.Augmentation()),
    "dropout": uq.predictors.MonteCarloDropout,
    "variational": uq.predictors.Variational,
    "last layer": partial(uq.predictors.Variational, last_layer=True),
    "noise": partial(uq.predictors.NoiseAverage, sigma=0.1),
    "batch norm": lambda plain, draws: uq.predictors.MonteCarloBatchNorm(plain, draws, 4).fit(POOL),
    "ensemble": lambda plain, draws: uq.predictors.Ensemble([plain, copy.deepcopy(plain)]),
}


@pytest.mark.parametrize("name", PREDICTORS)
def test_a_predictor_stays_on_the_device_and_waits_no_more_for_more_draws(name, monkeypatch):
    monkeypatch.setattr("uq_lightning.predictors.base.passes_per_batch", lambda *_: 4)
    plain, images, counts = variational(network()), torch.rand(2, 3, 8, 8), []
    moved, given = copy.deepcopy(plain).to(DEVICE), images.to(DEVICE)
    for draws in (2, 2, 8):  # the first may try the network on noise
        predictor = PREDICTORS[name](moved, draws=draws)
        with traffic() as events:
            found = predictor.pool(predictor(given))
        counts.append(len(waits(events)))
    reference = PREDICTORS[name](plain, draws=8)
    assert found.device == DEVICE
    torch.testing.assert_close(found.cpu(), reference.pool(reference(images)), atol=1e-5, rtol=0)
    assert counts[2] <= counts[1]
    if name in ("dropout", "variational", "last layer"):
        assert sum(size for _, size, _ in events) == 0


def with_snapshots():
    plain = network()
    uq.nn.WeightSnapshots(count=3).add_to(plain)
    snapshots = snapshots_in(plain)
    snapshots.rows.data.normal_(0, 0.3)
    snapshots.taken += 3
    return plain


@pytest.mark.parametrize("kind", [uq.predictors.SWAG, uq.predictors.LastLayerLaplace])
def test_draws_suit_statistics_that_were_recorded_on_another_device(kind):
    plain = with_snapshots()
    fitted = kind(plain, draws=3).fit(POOL)
    stored = describe(fitted, without="network")
    with own_random_numbers():
        found = rebuild(stored, network=copy.deepcopy(plain).to(DEVICE))(POOL.to(DEVICE))
    torch.testing.assert_close(found.cpu(), fitted(POOL), atol=1e-4, rtol=0)


def test_swag_records_the_same_statistics_on_any_device_and_keeps_those_of_a_devices_own_draws():
    plain = with_snapshots()
    moved, here = copy.deepcopy(plain).to(DEVICE), uq.predictors.SWAG(plain, draws=3).fit(POOL)
    with own_random_numbers():
        torch.testing.assert_close(uq.predictors.SWAG(moved, draws=3).fit(POOL).statistics, here.statistics)
        own = uq.predictors.SWAG(moved, draws=3, statistics=here.statistics)(POOL.to(DEVICE))
    assert (own.cpu() - here(POOL)).abs().max() > 0.01


def test_noise_is_the_same_on_any_device():
    plain = network()
    with own_random_numbers():
        found = uq.predictors.NoiseAverage(copy.deepcopy(plain).to(DEVICE), 0.5, 3)(POOL.to(DEVICE))
    torch.testing.assert_close(found.cpu(), uq.predictors.NoiseAverage(plain, 0.5, 3)(POOL))


def test_certifying_waits_no_more_for_more_draws(monkeypatch):
    monkeypatch.setattr("uq_lightning.smoothing.certification.passes_per_batch", lambda *_: 50)
    moved, images, counts = network().to(DEVICE), torch.rand(1, 3, 8, 8).to(DEVICE), []
    for draws in (100, 100, 500):
        with traffic() as events:
            classes, radii = uq.smoothing.certify(moved, images, 0.1, draws)
        counts.append(len(waits(events)))
    assert classes.device == radii.device == DEVICE
    assert counts[2] == counts[1]


@pytest.mark.parametrize("step", [uq.posthoc.TemperatureScaling, uq.posthoc.Binning, uq.posthoc.ConformalSets])
def test_a_step_answers_on_the_device_of_its_input(step):
    labels = torch.arange(60) % 3
    logits = torch.randn(60, 3) + 2 * torch.eye(3)[labels]
    there = step().fit(logits.to(DEVICE), labels.to(DEVICE))
    assert there.apply(logits.to(DEVICE)).device == DEVICE
    if step is not uq.posthoc.ConformalSets:
        assert there.calibrated(logits.to(DEVICE)).device == DEVICE
    torch.testing.assert_close(there.apply(logits.to(DEVICE)).cpu(), step().fit(logits, labels).apply(logits))


@pytest.mark.parametrize(
    "settings",
    [
        ("calibration=binning", "referral=error_bound"),
        ("calibration=shift_temperature", "corruptions=simple"),
        ("calibration=shift_many", "corruptions=simple"),
        ("screening=sensitivity", "classes.ordered=true", "screening.onset=5"),
    ],
)
def test_the_other_steps_are_fitted_on_the_device(tmp_path, settings):
    quick = ("trainer.max_steps=2", "trainer.val_check_interval=1.0", "evaluations=[discrimination]", QUICK[-1])
    assert run("uq-train", *PLAIN, *quick, "split.test=0.05", "workers=0", *settings, f"output_dir={tmp_path}") == 0
    there = predictions(tmp_path)
    images = torch.from_numpy(uq.data.Digits().read().pixels[there["id"].astype(int)] / 16).float()
    here = uq.load(tmp_path, torch.device("cpu")).predict(images)
    assert there["confidence"].to_numpy() == pytest.approx(here.confidence, abs=1e-4)


def test_the_probe_and_a_flows_samples(tmp_path):
    tiny = ("network.name=test_vit", "network.pretrained=false", "preprocessing.size=32", "split.folds=2")
    data = (*clinic(tmp_path), "evaluations=[few_examples]", "evaluations.examples.count=1")
    assert run("uq-train", "experiment=fundus_screening", *tiny, *data, f"output_dir={tmp_path}/run") == 0
    assert metrics(tmp_path / "run")["test/patient/count"] == 30
    flow = Model(uq.flows.MLP((8,)), uq.tasks.DensityEstimation(uq.flows.Dequantisation()), uq.data.Resize(4, 1))
    expected = flow.sample(2)
    torch.testing.assert_close(flow.to(DEVICE).sample(2).cpu(), expected)
