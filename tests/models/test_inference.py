"""Folded, half-precision and adaptive prediction."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits
from support import metrics, run

import uq_lightning as uq
from uq_lightning.models.inputs import image_set
from uq_lightning.predictors import TestTimeAugmentation

IMAGES = torch.from_numpy(load_digits().images[:100, None] / 16).float()


def with_draws(run_folder, draws):
    saved = uq.load(run_folder)
    model = saved.bare(
        partial(TestTimeAugmentation, augment=saved.predictor.augment, draws=draws, uncertainty="margin")
    )
    model.posthoc = saved.posthoc
    return model


def test_the_default_changes_rounding_alone(digits_run):
    model = uq.load(digits_run)
    assert model.accelerated().predict(IMAGES).probs == pytest.approx(model.predict(IMAGES).probs, abs=1e-5)


def test_a_copy_of_earlier_weights_does_not_predict(digits_run):
    model = uq.load(digits_run).accelerated()
    model.load_state_dict({name: 0 * value for name, value in model.state_dict().items()})
    with pytest.raises(uq.InputError, match="Call it again"):
        model.predict(IMAGES)


def test_adaptive_draws_are_the_first_of_the_fixed_ones_and_decide_alike(digits_run, caplog):
    model = with_draws(digits_run, 128)
    quick = model.accelerated(uq.Inference(adaptive=True))
    assert "any guarantee is approximate" in caplog.text
    fixed, adaptive = model.predict(IMAGES), quick.predict(IMAGES)
    draws = adaptive.scores["draws"]
    assert draws.min() < draws.mean() < 100 < draws.max()
    assert np.mean((fixed.predicted == adaptive.predicted) & (fixed.refer == adaptive.refer)) >= 0.9
    early = with_draws(digits_run, int(draws.min())).predict(IMAGES)
    assert adaptive.probs[draws == draws.min()] == pytest.approx(early.probs[draws == draws.min()], abs=1e-5)
    assert quick.predict(IMAGES[7:12]).scores["draws"].tolist() == draws[7:12].tolist()


def test_half_precision_is_recorded_with_its_effect(digits_run, tmp_path):
    settings = ("inference.precision=bfloat16", "evaluations=certified", "sigma=0.25", "repeat=false")
    settings += ("evaluations.certified.max_images=2", "evaluations.certified.draws=200")
    assert run("uq-eval", f"checkpoint={digits_run}", *settings, f"output_dir={tmp_path}") == 0
    found = metrics(tmp_path)
    assert 0 < found["test/precision/change_mean"] < found["test/precision/change_max"] < 0.05
    assert found["test/precision/ece"] != found["test/precision/ece_float32"]
    assert set(pd.read_csv(tmp_path / "scores.csv")["precision"]) == {"bfloat16"}
    assert "names most often, in bfloat16" in (tmp_path / "report.html").read_text()


def test_settings_that_cannot_apply_are_refused(digits_run):
    model = uq.load(digits_run)
    with pytest.raises(uq.InputError, match="needs test-time augmentation"):
        model.bare().accelerated(uq.Inference(adaptive=True))
    with pytest.raises(uq.InputError, match="runs in float32"):
        model.bare(uq.predictors.MonteCarloBatchNorm).accelerated(uq.Inference("bfloat16"))
    inner = partial(uq.predictors.NoiseAverage, sigma=0.1, draws=100_000)
    with pytest.raises(uq.InputError, match="Take fewer draws"):
        model.bare(lambda network: inner(inner(network)))


@pytest.mark.parametrize(("draws", "largest"), [(8192, 12), (100_000, 1)])
def test_more_draws_make_smaller_batches(digits_run, monkeypatch, draws, largest):
    model, sizes = with_draws(digits_run, draws), []

    def measure(batch, **_):
        sizes.append(len(batch.images))
        return model.measure_draws(torch.zeros(len(batch.images), 1, 10))

    monkeypatch.setattr(model, "measure", measure)
    model.predict_raw(image_set(IMAGES[:30], model.preprocessing, {}))
    assert (max(sizes), sum(sizes)) == (largest, 30)


@pytest.mark.gpu
@pytest.mark.parametrize("inference", [uq.Inference(), uq.Inference("float16"), uq.Inference("auto", compile=True)])
def test_on_a_gpu(digits_run, inference):
    found = uq.load(digits_run, "cuda").accelerated(inference).predict(IMAGES)
    assert found.probs == pytest.approx(uq.load(digits_run).predict(IMAGES).probs, abs=0.05)
