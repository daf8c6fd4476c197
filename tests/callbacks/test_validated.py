"""A callback measures the function and the weights that the module's step validated, or refuses."""

import copy
import warnings
from contextlib import contextmanager

import pytest
import torch
import torchmetrics.functional as tm
from lightning.pytorch.callbacks import EMAWeightAveraging, LambdaCallback, StochasticWeightAveraging
from stock import Stock, among, by_hand, examples, loader, network, normalise, three, trainer, validated
from torch import nn
from torch.nn import functional as F

import uq_lightning as uq
from uq_lightning.callbacks import Calibration, CertifiedAccuracy

IMAGES, LABELS = examples()


def other_network():
    model = network()
    model[3].weight.data = model[3].weight.data.roll(1, 0) * 2
    return model.eval()


class Scoring(Stock):
    """Its step gets logits by `how`, and hands them to `score`."""

    def __init__(self, how=lambda module, images: module(images), score=F.cross_entropy, model=None):
        super().__init__(model)
        self.how, self.score, self.average, self.results = how, score, other_network(), []

    def logits(self, images):
        return self.how(self, images)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.results.append(self.score(self.logits(batch[0]), batch[1]))


def focal(logits, labels):
    logs = logits.log_softmax(1)
    return -((1 - logs.exp()) ** 2 * logs * F.one_hot(labels, logits.shape[1])).sum(1).mean()


SCORES = {
    "cross-entropy": nn.CrossEntropyLoss(label_smoothing=0.1),
    "nll": lambda logits, labels: F.nll_loss((logits.softmax(1) + 1e-9).log(), labels),
    "focal": focal,
    "by hand": lambda logits, labels: logits.logsumexp(1) - logits[torch.arange(len(labels)), labels],
    "some rows": lambda logits, labels: F.cross_entropy(logits[labels > 0], labels[labels > 0]),
    "accuracy": lambda logits, labels: (logits.argmax(1) == labels).float().mean(),
    "top 2": lambda logits, labels: tm.accuracy(logits, labels, "multiclass", num_classes=logits.shape[1], top_k=2),
    "auc": lambda logits, labels: tm.auroc(logits, labels, "multiclass", num_classes=logits.shape[1]),
    "kept": lambda logits, labels: logits.detach().float().cpu(),
    "numpy": lambda logits, labels: logits.softmax(-1).numpy().copy(),
}
SAME = {
    "forward": lambda module, images: module.forward(images),
    "part": lambda module, images: module.model(images),
    "layers": lambda module, images: module.model[3](module.model[:3](images)),
    "halves": lambda module, images: torch.cat([module(half) for half in images.chunk(2)]),
    "log-probabilities": lambda module, images: module(images.contiguous().float()).log_softmax(1),
    "beside a teacher": lambda module, images: (module.average(images).softmax(1), module(images))[1],
}
OTHER = {
    "copy": lambda module, images: module.average(images),
    "copy after forward": lambda module, images: (module(images), module.average(images))[1],
    "temperature": lambda module, images: module(images) / 1.1,
    "in place": lambda module, images: module(images).mul_(2),
    "prior": lambda module, images: module(images) + torch.tensor([0.0, 0.5, 0.0]),
    "normalising": lambda module, images: module(normalise(images)),
    "normalising for a part": lambda module, images: module.model(images.sub_(0.5)),
    "flips": lambda module, images: (module(images).softmax(1) + module(images.flip(3)).softmax(1)).div(2).log(),
}


def assert_measures(module, logits, **options):
    expected = by_hand(logits, LABELS)
    found = validated(module, loader(), Calibration(**options))
    assert among(found, expected) == pytest.approx(expected, rel=1e-5)


def assert_refuses(module, message="network=", data=None, **options):
    with pytest.raises(uq.InputError, match=message):
        validated(module, data or loader(), Calibration(**options))


@pytest.mark.parametrize("score", SCORES)
def test_forward_is_measured_however_the_step_scores_it_and_a_temperature_is_refused(score):
    assert_measures(Scoring(score=SCORES[score]), network().eval()(IMAGES))
    assert_refuses(Scoring(OTHER["temperature"], SCORES[score]))


@pytest.mark.parametrize("how", SAME)
def test_another_way_to_the_same_logits_is_measured_without_a_warning(how):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="uq_lightning")
        assert_measures(Scoring(SAME[how]), network().eval()(IMAGES))


@pytest.mark.parametrize("how", OTHER)
def test_another_function_is_refused_until_it_is_named(how):
    module = Scoring(OTHER[how]).eval()
    for score in ("cross-entropy", "accuracy"):
        assert_refuses(Scoring(OTHER[how], SCORES[score]))
    assert_measures(module, module.logits(IMAGES.clone()), network="logits")


@pytest.mark.parametrize("order", [1, -1])
def test_each_callback_refuses_in_a_test_too_and_names_the_part(order):
    for callback in three():
        named = Calibration(prefix="named_", network=lambda module: module)  # its own passes are not the step's
        with pytest.raises(uq.InputError, match=r"test_step.*network=lambda module: module\.average"):
            trainer(*[callback, named][::order]).test(Scoring(OTHER["copy"]), loader())


def test_a_slice_a_head_and_a_softmax_in_forward_are_refused():
    wide = nn.Sequential(network(), nn.Linear(3, 5))
    for score in ("cross-entropy", "accuracy", "kept"):
        assert_refuses(Scoring(lambda module, images: module(images)[:, :3], SCORES[score], wide))
    assert_refuses(Scoring(lambda module, images: module.average[3](module(images)), model=network()[:3]))
    softmax = nn.Sequential(network(), nn.Softmax(1))
    assert_refuses(Scoring(lambda module, images: module(images).log(), F.nll_loss, softmax), "probabilities.*network=")
    assert_refuses(Scoring(lambda module, images: module(images.flatten(1)), model=nn.Linear(72, 3)))


def test_the_loss_decides_where_the_accuracy_is_of_forward():
    def score(logits, labels):
        return F.cross_entropy(logits / 2, labels), logits.argmax(1) == labels

    assert_refuses(Scoring(score=score))


def test_other_labels_are_refused_and_ignored_ones_are_not():
    module = Scoring(score=lambda logits, labels: F.cross_entropy(logits, 2 - labels))
    assert_refuses(module, "unpack=")
    found = validated(module, loader(), Calibration(unpack=lambda batch: (batch[0], 2 - batch[1])))
    assert found["val/nll"] == pytest.approx(by_hand(network().eval()(IMAGES), 2 - LABELS)["val/nll"])
    ignoring = Scoring(score=lambda logits, labels: F.cross_entropy(logits, labels.masked_fill(labels == 0, -100)))
    assert_measures(ignoring, network().eval()(IMAGES))


def test_each_loader_is_watched():
    class Second(Stock):
        def validation_step(self, batch, batch_idx, dataloader_idx):
            return F.cross_entropy(self(batch[0]) * (1 + dataloader_idx), batch[1])

    assert_refuses(Second(), data=[loader(), loader()])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_judged_by_its_outputs():
    scripted = torch.jit.script(network().eval())
    assert_measures(Scoring(model=scripted), network().eval()(IMAGES))
    assert_refuses(Scoring(OTHER["temperature"], model=scripted))


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true"])
def test_half_precision_explains_rounding_and_no_temperature(precision):
    expected = by_hand(network().eval()(IMAGES), LABELS)["val/nll"]
    found = validated(Scoring(SAME["layers"], SCORES["nll"]), loader(), *three(), precision=precision)
    assert found["val/nll"] == pytest.approx(expected, abs=0.02)
    with pytest.raises(uq.InputError, match="network="):
        validated(Scoring(OTHER["temperature"]), loader(), Calibration(), precision=precision)


def binary(logits, labels):
    return F.binary_cross_entropy_with_logits(logits.squeeze(1), labels)


def each_finding(logits, labels):
    return [F.binary_cross_entropy(logits[:, each].sigmoid(), labels[:, each]) for each in range(3)]


def gaussian(outputs, labels):
    return F.gaussian_nll_loss(outputs[:, 0], labels, outputs[:, 1].exp())


@pytest.mark.parametrize(
    ("task", "size", "labels", "score"),
    [
        (None, 1, (LABELS == 0).float(), binary),
        (None, 1, (LABELS == 0).long(), lambda logits, labels: tm.auroc(logits[:, 0], labels, "binary")),
        (None, 2, (LABELS == 0).long(), lambda logits, labels: (logits.softmax(1)[:, 1] > 0.3) == labels),
        (uq.tasks.Multilabel(), 3, F.one_hot(LABELS).float(), F.binary_cross_entropy_with_logits),
        (uq.tasks.Multilabel(), 3, F.one_hot(LABELS).float(), each_finding),
        (uq.tasks.Multilabel(), 3, F.one_hot(LABELS).float(), lambda logits, labels: (logits > 0) == labels),
        (uq.tasks.Regression(), 2, LABELS.float(), gaussian),
        (uq.tasks.Regression(), 2, LABELS.float(), lambda outputs, labels: F.mse_loss(outputs[:, 0], labels)),
    ],
)
def test_other_tasks(task, size, labels, score):
    data = loader(IMAGES, labels)
    found = validated(Scoring(score=score, model=network(size)), data, Calibration(task=task))
    assert found == validated(Stock(network(size)), data, Calibration(task=task))
    assert_refuses(Scoring(OTHER["temperature"], score, network(size)), data=data, task=task)


def test_a_subclass_of_our_module_with_a_step_of_its_own_is_watched():
    class Tempered(uq.training.ClassifierModule):
        def validation_step(self, batch, batch_idx):
            return F.cross_entropy(self(batch[0]) / 2, batch[1])

    class Passing(uq.training.ClassifierModule):
        def validation_step(self, batch, batch_idx):
            super().validation_step(batch, batch_idx)

    assert_refuses(Tempered(network()))
    assert_measures(Passing(network()), network().eval()(IMAGES))


def swap(module):
    ours, theirs = (copy.deepcopy(each.state_dict()) for each in (module.model, module.average))
    module.model.load_state_dict(theirs)
    module.average.load_state_dict(ours)


def exchange(module):
    module.model, module.average = module.average, module.model


@contextmanager
def swapped(module):
    swap(module)
    yield
    swap(module)


def in_step(module, images):
    with swapped(module):
        return SAME["layers"](module, images)


def functionally(module, images):
    return torch.func.functional_call(module.model, module.average.state_dict(), images)


def by_callback(hook, change):
    return LambdaCallback(**{f"on_validation_{hook}{end}": lambda _, m, *__: change(m) for end in ("start", "end")})


def by_module(hook):
    hooks = {f"on_validation_{hook}{end}": lambda module, *_: swap(module) for end in ("start", "end")}
    return type("Swapping", (Scoring,), hooks)()


@pytest.fixture(scope="module")
def averaged():
    return validated(Stock(other_network()), loader(), *three())


@pytest.mark.parametrize(
    ("make", "others"),
    [
        (Scoring, [by_callback("epoch_", swap)]),
        (Scoring, [by_callback("epoch_", exchange)]),
        (Scoring, [by_callback("batch_", swap)]),
        (lambda: by_module("epoch_"), []),
        (lambda: by_module("batch_"), []),
        (lambda: Scoring(in_step), []),
        (lambda: Scoring(functionally), []),
    ],
    ids=["callback", "parts exchanged", "callback's batch", "module", "module's batch", "step", "functional"],
)
def test_swapped_weights_are_measured_and_left_as_they_were(averaged, make, others):
    for callbacks in ([*others, *three()], [*three(), *others])[: 1 + len(others)]:
        module = make()
        assert validated(module, loader(), *callbacks) == pytest.approx(averaged, rel=1e-5)
        torch.testing.assert_close(module.model.state_dict(), network().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("make", [Scoring, lambda: uq.training.ClassifierModule(network())], ids=["stock", "ours"])
@pytest.mark.parametrize("averaging", [lambda: EMAWeightAveraging(decay=0.9), lambda: StochasticWeightAveraging(0.1)])
def test_lightnings_weight_averaging_in_either_order(make, averaging):
    def fitted(order):
        torch.manual_seed(0)
        seen = []
        spy = LambdaCallback(on_validation_batch_end=lambda _, m, *__: seen.append(m(IMAGES)))

        def note(trial):
            assert trial.model.network(IMAGES).equal(seen[-1])
            return uq.evaluations.ReportSection("")

        ours = [Calibration(), CertifiedAccuracy(0.25, [0.1], 100, max_images=4), uq.callbacks.Evaluate([note])]
        fit = trainer(spy, *[averaging(), *ours][::order], max_epochs=2, num_sanity_val_steps=0)
        fit.fit(make(), loader(), loader())
        assert fit.callback_metrics["val/ece"] == pytest.approx(by_hand(seen[-1], LABELS)["val/ece"], rel=1e-5)
        return fit.callback_metrics

    assert fitted(1) == fitted(-1)


def test_a_flag_that_only_the_step_sets_is_refused_where_the_network_must_run_again():
    class Flagged(Scoring):
        averaging = False

        def forward(self, images):
            return (self.average if self.averaging else self.model)(images)

        def logits(self, images):
            self.averaging = True
            logits, self.averaging = self(images), False
            return logits

    assert_measures(Flagged(), other_network()(IMAGES))
    for callback in three()[1:]:
        with pytest.raises(uq.InputError, match=r"outside the module's step.*network="):
            validated(Flagged(), loader(), callback)


def test_a_key_that_the_module_logs_at_the_epochs_end_stays_its_own():
    class Late(Stock):
        def on_validation_epoch_end(self):
            self.log("val/ece", 0.5)

    fit = trainer(Calibration(every_n_validations=2), max_epochs=2, num_sanity_val_steps=0)
    fit.fit(Late(), loader(), loader())
    assert fit.callback_metrics["val/ece"] == 0.5 != fit.callback_metrics["val/nll"]
    assert validated(Late(), loader(), Calibration())["val/ece"] == 0.5
