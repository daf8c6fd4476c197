"""The three modules in an ordinary Trainer, on plain networks and batches."""

import copy
import math
from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from stock import GENTLE, Stream, by_hand, examples, loader, network, normalise, trainer, validated
from torch import nn
from torch.utils.data import DataLoader

import uq_lightning as uq
from uq_lightning.models import Model
from uq_lightning.training import ClassifierModule, Cosine, FlowModule, HeatModule

IMAGES, LABELS = examples()
POINTS = torch.randn(21, 2, generator=torch.Generator().manual_seed(0))


class Velocity(nn.Module):
    """z e^(rate t), whose density is known."""

    def __init__(self):
        super().__init__()
        self.rate = nn.Parameter(torch.tensor(0.3))

    def forward(self, time, z):
        return self.rate * z


def small_flow():
    return uq.flows.MLP(hidden=(4,)).build((3, 4, 6))


KINDS = {
    "classifier": (ClassifierModule, "network", network),
    "heat": (HeatModule, "teacher", network),
    "flow": (FlowModule, "flow", small_flow),
}


@pytest.mark.parametrize(
    ("length", "steps"),
    [
        ({"max_epochs": 2}, 6),
        ({"max_steps": 7}, 7),
        ({"max_epochs": 2, "max_steps": 50}, 6),
        ({"max_epochs": 3, "accumulate_grad_batches": 2}, 6),
        ({"max_epochs": 4, "limit_train_batches": 1}, 4),
    ],
)
def test_the_schedules_span_training_by_epochs_or_by_steps(length, steps):
    model, seen = uq.nn.convert_batch_renorm(network()), []

    def note(trainer, module, optimizer):
        seen.append((optimizer.param_groups[0]["lr"], *model[0].limits))

    module = ClassifierModule(model, partial(torch.optim.SGD, lr=0.1), Cosine(warmup=0))
    trainer(LambdaCallback(on_before_optimizer_step=note), **length).fit(module, loader())
    done = [step / steps for step in range(steps)]
    expected = [(0.05 * (1 + math.cos(math.pi * x)), math.exp(2 * x), math.expm1(2.5 * x)) for x in done]
    torch.testing.assert_close(seen, expected)


def test_a_stream_needs_a_number_of_steps():
    stream = DataLoader(Stream(IMAGES, LABELS), 8)
    with pytest.raises(uq.InputError, match="max_steps"):
        trainer(max_epochs=2).fit(ClassifierModule(network()), stream)
    fit = trainer(max_steps=5)
    fit.fit(ClassifierModule(network()), stream)
    assert fit.global_step == 5


@pytest.mark.parametrize("classes", [1, 3])
def test_a_classifier_learns_from_dicts(classes):
    images, _ = examples(64)
    labels = images.mean((2, 3)).argmax(1) if classes == 3 else images.mean((2, 3)).argmax(1) == 0
    data = DataLoader([{"image": image, "label": label} for image, label in zip(images, labels, strict=True)], 64)
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes))
    fit = trainer(max_epochs=30, check_val_every_n_epoch=30)
    fit.fit(ClassifierModule(model, partial(torch.optim.Adam, lr=1.0)), data, data)
    assert fit.callback_metrics["val/accuracy"] > 0.9


@pytest.mark.parametrize("kind", KINDS)
def test_the_global_seed_is_in_charge(kind):
    make, _, build = KINDS[kind]
    start = build()

    def trained(seed):
        module = make(copy.deepcopy(start), augmentation=GENTLE)
        torch.manual_seed(seed)  # all that `seed_everything` does to torch, without its environment variables
        trainer(max_steps=2).fit(module, loader())
        return nn.utils.parameters_to_vector(module.network.parameters())

    assert trained(1).equal(trained(1))
    assert not trained(1).equal(trained(2))


@pytest.mark.parametrize("kind", KINDS)
def test_a_module_tests_predicts_and_loads(kind, tmp_path):
    make, alias, build = KINDS[kind]
    module, fit = make(build(), optimizer=partial(torch.optim.Adam, lr=0.01, betas=(0.8, 0.9))), trainer(max_epochs=1)
    fit.fit(module, loader(), loader())
    validation = {key.replace("val/", "test/"): value for key, value in module.latest.items()}
    fit.save_checkpoint(tmp_path / "last.ckpt")
    with pytest.raises(uq.InputError, match=f"Add {alias}="):
        make.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True)
    loaded = make.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True, **{alias: build()}).eval()
    assert loaded.make_optimizer(loaded.parameters()).defaults["lr"] == 0.01

    (tested,) = trainer().test(loaded, loader(), verbose=False)
    assert tested == validation
    outputs, predicted = module.eval()(IMAGES), torch.cat(trainer().predict(loaded, DataLoader(IMAGES, 8)))
    if kind == "flow":
        torch.testing.assert_close(predicted, outputs, atol=1e-3, rtol=0)
        assert tested["test/bits_per_dim"] == pytest.approx(outputs.mean().item(), abs=1e-3)
    else:
        torch.testing.assert_close(predicted, outputs.softmax(1))
        assert tested["test/nll"] == pytest.approx(by_hand(outputs, LABELS)["val/nll"], rel=1e-5)


def test_a_checkpoint_of_a_storable_model_needs_no_arguments(tmp_path):
    model = Model(uq.nn.SmallConvNet((2,), 1, 4), uq.tasks.Multiclass(uq.data.Classes(tuple("abc"))), uq.data.Resize(4))
    module, fit = ClassifierModule(model, augmentation=GENTLE, randomness=uq.nn.Dropout()), trainer(max_steps=2)
    fit.fit(module, loader(IMAGES[..., :4], LABELS))
    fit.save_checkpoint(tmp_path / "last.ckpt")
    loaded = ClassifierModule.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True)
    assert loaded.eval()(IMAGES[..., :4]).equal(module.eval()(IMAGES[..., :4]))
    assert loaded.augmentation == GENTLE


def test_a_resumed_fit_ends_as_an_unbroken_one(tmp_path):
    def save(trainer, module):
        trainer.save_checkpoint(tmp_path / f"{trainer.current_epoch}.ckpt")

    whole, resumed = (ClassifierModule(network(), seed=0) for _ in range(2))
    trainer(LambdaCallback(on_train_epoch_end=save), max_epochs=3).fit(whole, loader())
    trainer(max_epochs=3).fit(resumed, loader(), ckpt_path=tmp_path / "0.ckpt", weights_only=True)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_the_teacher_is_left_as_it_was():
    teacher = network()
    module, fit = HeatModule(teacher), trainer(max_epochs=1)
    fit.fit(module, DataLoader(IMAGES, 8), DataLoader(IMAGES, 8))
    torch.testing.assert_close(teacher.state_dict(), network().state_dict(), rtol=0, atol=0)
    assert not module.network[3].weight.equal(teacher[3].weight)
    agreement = (module.eval()(IMAGES).argmax(1) == teacher.eval()(IMAGES).argmax(1)).double().mean()
    assert module.latest == {"val/teacher_agreement": pytest.approx(agreement.item())}


@pytest.mark.parametrize("precision", ["32-true", "64-true", "bf16-mixed"])
def test_a_velocity_field_of_ones_own_gives_its_density(precision):
    callback = uq.callbacks.Evaluate([uq.evaluations.Density(), uq.evaluations.Samples()], prefix="few_")
    data = loader(POINTS, torch.rand(21, 5))  # labels that are no classes
    found = validated(FlowModule(Velocity()), data, callback, precision=precision)
    bits = -torch.distributions.Normal(0, math.exp(-0.3)).log_prob(POINTS).mean().item() / math.log(2)
    assert [found["val/bits_per_dim"], found["val/few_bits_per_dim"]] == pytest.approx([bits, bits], abs=1e-3)
    assert uq.evaluate(FlowModule(Velocity()), data)["test/bits_per_dim"] == pytest.approx(bits, abs=1e-3)


@pytest.mark.parametrize(
    ("module", "data", "message"),
    [
        (ClassifierModule(nn.Sequential(network(), nn.Softmax(1))), loader(), "gives probabilities"),
        (HeatModule(nn.Sequential(network(1), nn.Sigmoid())), loader(), "gives probabilities"),
        (ClassifierModule(network(), augmentation=GENTLE), loader(normalise(IMAGES), LABELS), "Pixels must be"),
        (HeatModule(network()), loader(normalise(IMAGES)), "Pixels must be"),
        (FlowModule(small_flow()), loader(normalise(IMAGES)), "Pixels must be"),
        (FlowModule(small_flow()), loader(POINTS), r"takes \[3, 4, 6\]"),
        (FlowModule(small_flow()).bfloat16(), loader(), "single precision"),
        (ClassifierModule(network()), loader(IMAGES), "no labels"),
        (ClassifierModule(network()), loader(IMAGES, LABELS + 1), "to 3, and the network's classes"),
    ],
)
def test_what_cannot_be_learnt_from_is_refused(module, data, message):
    with pytest.raises(uq.InputError, match=message):
        trainer(max_steps=1).fit(module, data)


def test_predicting_refuses_probabilities():
    with pytest.raises(uq.InputError, match="gives probabilities"):
        trainer().predict(ClassifierModule(nn.Sequential(network(), nn.Softmax(1))), loader())
