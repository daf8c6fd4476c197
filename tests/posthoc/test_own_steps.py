"""Users' own steps, and what they give to ours."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from stock import examples, network

import uq_lightning as uq
from uq_lightning.data.image_set import ImageSet
from uq_lightning.models import Model
from uq_lightning.models.suitability import require_suitable

IMAGES, LABELS = examples()
PROBS = network().eval()(IMAGES).softmax(1).detach().numpy()


def fitted(*steps):
    model = Model.around(network(), uq.tasks.Multiclass(uq.data.Classes(tuple("abc"))))
    images = replace(ImageSet.in_memory(IMAGES), labels=LABELS.numpy())
    require_suitable(model, steps)
    model.posthoc, splits = steps, ("val", "calibration")
    model.fit_steps(dict.fromkeys(splits, model.predict_raw(images)), dict.fromkeys(splits, images))
    return model


class DivideByPrior(uq.posthoc.Step):
    split, writes = "val", "log_probs"

    def fit(self, labels):
        self.prior = np.bincount(labels)

    def apply(self, probs):
        return np.log(probs / self.prior)


class Oddness(uq.posthoc.Step):
    split, writes = "val", "oddness"

    def fit(self, confidence):
        self.usual = confidence.mean()

    def apply(self, confidence):
        return abs(confidence - self.usual)


class ReferOddest(uq.posthoc.Step):
    split, writes = "calibration", "refer"

    def fit(self, oddness):
        self.limit = np.median(oddness)

    def apply(self, oddness):
        return oddness > self.limit


def test_fit_and_apply_are_enough():
    model = fitted(DivideByPrior(), Oddness(), ReferOddest())
    expected = PROBS / np.bincount(LABELS)
    expected /= expected.sum(1, keepdims=True)
    record, oddness = model.predict(IMAGES), abs(expected.max(1) - expected.max(1).mean())
    np.testing.assert_allclose(np.exp(record.log_probs), expected, 1e-5)
    np.testing.assert_allclose(model(IMAGES).exp(), expected, 1e-5)
    np.testing.assert_allclose(model.scores(record)["oddness"], oddness, atol=1e-5)
    assert set(np.flatnonzero(record.refer)) == set(oddness.argsort()[11:])


def test_a_step_that_lacks_its_score_says_so():
    with pytest.raises(uq.InputError, match="it reads oddness"):
        fitted(ReferOddest())


@pytest.mark.parametrize("task", [uq.tasks.Multiclass(), uq.tasks.Multilabel(), uq.tasks.Regression()], ids=repr)
def test_a_step_suits_a_model_by_the_columns_that_it_reads(task):
    class ReferLeastSure(uq.posthoc.Step):
        split, writes = "calibration", "refer"

        def fit(self, uncertainty): ...

        def apply(self, uncertainty): ...

    model = Model.around(network(), task)
    require_suitable(model, [ReferLeastSure()])
    if "confidence" in task.derived:
        require_suitable(model, [Oddness(), ReferOddest()])
    else:
        with pytest.raises(uq.InputError, match=f"Oddness cannot be used with {task.title}: it reads confidence"):
            require_suitable(model, [Oddness(), ReferOddest()])


STEPS = [uq.posthoc.TemperatureScaling, uq.posthoc.Binning, lambda: uq.posthoc.ConformalSets(0.7)]


@pytest.mark.parametrize("make", STEPS)
def test_probabilities_in_place_of_logits_are_refused(make):
    step = make().fit(np.log(PROBS), LABELS)
    for probs in (PROBS, PROBS[:, 0]):
        with pytest.raises(uq.InputError, match="These are probabilities"):
            make().fit(probs, LABELS % 2)
        with pytest.raises(uq.InputError, match="These are probabilities"):
            step.apply(probs)


@pytest.mark.parametrize("make", STEPS)
def test_one_logit_is_the_two_logits_0_and_z(make):
    z = 3 * torch.randn(200)
    labels, two = torch.bernoulli((z / 2).sigmoid()), torch.stack([0 * z, z], 1)
    for one in (z, z[:, None]):
        torch.testing.assert_close(make().fit(one, labels).apply(one), make().fit(two, labels).apply(two))
