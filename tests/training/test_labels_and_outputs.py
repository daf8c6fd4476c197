"""The labels, outputs and heads that users' modules really have."""

import warnings
from functools import partial
from types import SimpleNamespace

import lightning
import numpy as np
import pytest
import timm
import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms import v2

import uq_lightning as uq
from uq_lightning.core.errors import InputError
from uq_lightning.posthoc import ConformalIntervals, VarianceScaling

QUIET = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "enable_model_summary": False}


def linear(outputs, inputs=3 * 4 * 6):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(inputs, outputs))


def test_mixed_and_soft_labels_give_their_own_loss():
    images, first, second = torch.rand(6, 3, 4, 6), torch.arange(6) % 3, torch.arange(6).flip(0) % 3
    module = uq.training.ClassifierModule(network := linear(4))
    expected = 0.3 * F.cross_entropy(network(images), first) + 0.7 * F.cross_entropy(network(images), second)
    soft = 0.3 * F.one_hot(first, 4) + 0.7 * F.one_hot(second, 4)
    lightning.Trainer(max_steps=1, limit_train_batches=0, **QUIET).fit(module, [(images, soft)])
    for batch in ((images, soft), (images, first, second, 0.3), (images, (first, second, torch.full((6,), 0.3)))):
        assert module.loss(network(images), module.read_to_train(batch).labels).item() == pytest.approx(expected.item())
    ages = (images, first, second, torch.full((6,), 60.0))
    assert module.read_to_train(ages).labels.equal(first)
    with pytest.raises(InputError, match="may be MixUp's"):
        module.read_to_train((images, first, 0 * second, torch.rand(6)))
    assert module.read((images, soft)).labels.equal(second)


@pytest.mark.parametrize("mix", [v2.MixUp(num_classes=3), timm.data.Mixup(num_classes=3, label_smoothing=0)])
def test_a_module_learns_from_mixed_images(mix):
    np.random.seed(0)
    labels = torch.arange(24) % 3
    images = 0.3 * torch.rand(24, 3, 4, 6) + 0.7 * torch.eye(3)[labels, :, None, None]
    batches = DataLoader(TensorDataset(images, labels), 24)
    module = uq.training.ClassifierModule(linear(3), partial(torch.optim.Adam, lr=0.05), mix=mix)
    trainer = lightning.Trainer(max_epochs=20, check_val_every_n_epoch=20, **QUIET)
    trainer.fit(module, batches, batches)
    assert trainer.callback_metrics["val/accuracy"] == 1


@pytest.mark.parametrize(("ignored", "task"), [(-100, None), (255, uq.tasks.Multiclass(ignore=255))])
def test_an_ignored_label_counts_nowhere(ignored, task, tmp_path):
    images, labels, network = torch.rand(30, 3, 4, 6), torch.arange(30) % 4, linear(4)
    known, network.task = torch.arange(30) % 3 > 0, task
    data = TensorDataset(images, labels.masked_fill(~known, ignored))
    found = uq.evaluate(network, data, tmp_path, evaluations=[uq.evaluations.Calibration()])
    expected = F.cross_entropy(network(images[known]), labels[known]).item()
    assert (found["test/images"], found["test/nll"]) == (20, pytest.approx(expected))
    module = uq.training.ClassifierModule(network, perturbation=uq.smoothing.FastGradientSign(step=1e-9))
    trainer = lightning.Trainer(max_steps=1, callbacks=[uq.callbacks.Calibration()], **QUIET)
    assert trainer.validate(module, DataLoader(data, 4), verbose=False)[0]["val/nll"] == pytest.approx(expected)
    trainer.fit(module, DataLoader(data, 30))
    assert module.history[0]["train/loss"] == pytest.approx(expected)
    assert module.loss(network(images), torch.full((30,), -100)) == 0


def test_labels_of_minus_one_and_one_are_not_taken_for_ignored():
    with pytest.raises(InputError, match=r"Multiclass\(ignore=-1\)"):
        uq.evaluate(linear(2), TensorDataset(torch.rand(4, 3, 4, 6), torch.tensor([-1, 1, -1, 1])))


@pytest.mark.parametrize(
    "wrap", [lambda logits: {"logits": logits, "hidden": None}, lambda logits: SimpleNamespace(logits=logits)]
)
def test_logits_are_found_among_other_outputs(wrap):
    plain, data = linear(3), TensorDataset(torch.rand(9, 3, 4, 6), torch.arange(9) % 3)
    wrapped = torch.nn.Sequential(plain)
    wrapped.register_forward_hook(lambda _, __, logits: wrap(logits))
    trainer = lightning.Trainer(callbacks=[uq.callbacks.TestTimeAugmentation(uq.data.Augmentation(), 2)], **QUIET)
    ours, theirs = (
        trainer.validate(uq.training.ClassifierModule(each), DataLoader(data, 4), verbose=False)
        for each in (wrapped, plain)
    )
    assert ours == theirs


def steering(network, count, noise):
    images = torch.rand(count, 3, 4, 6)
    return TensorDataset(images, network(images).detach() + torch.randn(count, len(noise)) * torch.tensor(noise))


def test_a_plain_regressor_has_errors_and_gets_its_variance_from_calibration():
    network, task = linear(1), uq.tasks.Regression()
    found = uq.evaluate(network, data := steering(network, 1500, [0.3]), task=task)
    assert found["test/rmse"] == pytest.approx(0.3, rel=0.06)
    assert "test/nll" not in found
    model = uq.calibrate(
        network, steering(network, 1500, [0.3]), [VarianceScaling(), ConformalIntervals(0.9)], task=task
    )
    found = uq.evaluate(model, data)
    assert (found["test/z_rms"], found["test/interval_width"]) == pytest.approx((1, 2 * 1.645 * 0.3), rel=0.1)
    assert model(data.tensors[0])[:, 1].exp().mean().item() == pytest.approx(0.09, rel=0.15)


def test_the_intervals_of_several_targets_hold_together():
    network, task, noise = linear(2), uq.tasks.Regression(names=["angle", "throttle"]), [10, 0.01]
    model = uq.calibrate(
        network, steering(network, 2000, noise), [VarianceScaling(), ConformalIntervals(0.81)], task=task
    )
    found = uq.evaluate(model, steering(network, 2000, noise), evaluations=[uq.evaluations.Sets()])
    assert found["test/interval_coverage"] == pytest.approx(0.81, abs=0.04)
    for name, deviation in zip(task.names, noise, strict=True):  # independent errors, so each holds √0.81
        assert found[f"test/{name}/interval_coverage"] == pytest.approx(0.9, abs=0.035)
        assert found[f"test/{name}/interval_width"] == pytest.approx(2 * 1.645 * deviation, rel=0.1)


@pytest.mark.parametrize("names", [(), ("angle", "throttle")])
def test_a_callback_follows_a_step_that_takes_the_squared_error(names):
    class Steering(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = linear(len(names) or 1)

        def forward(self, images):
            return self.network(images)

        def validation_step(self, batch):
            self.log("mse", F.mse_loss(self(batch[0]), batch[1]))

    callback = uq.callbacks.Evaluate([uq.evaluations.Discrimination()], task=uq.tasks.Regression(names=names))
    data = DataLoader(steering((module := Steering()).network, 12, [1] * (len(names) or 1)), 4)
    with warnings.catch_warnings(action="ignore"):
        (found,) = lightning.Trainer(callbacks=[callback], **QUIET).validate(module, data, verbose=False)
    assert np.mean([value**2 for key, value in found.items() if key.endswith("rmse")]) == pytest.approx(found["mse"])


class Twice(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)

    def forward(self, images):
        return (self.first(images.mean((2, 3))) + self.second(images[..., 0, 0])) / 2


def test_laplace_on_a_convolution_or_two_heads_is_that_of_the_same_linear_layer():
    def covariance(network, images):
        return uq.predictors.LastLayerLaplace(network, prior_precision=2.0).fit(images).covariance(images)

    images, twice, convolution = torch.rand(40, 3, 4, 6), Twice(), torch.nn.Conv2d(3, 2, 1)
    pooled = torch.nn.Sequential(convolution, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    same = linear(2, 3)
    same[1].weight.data, same[1].bias.data = convolution.weight.flatten(1), convolution.bias
    torch.testing.assert_close(covariance(pooled, images), covariance(same, images.mean((2, 3), keepdim=True)))
    both = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(8, 2, bias=False))
    both[1].weight.data = torch.cat([torch.column_stack([each.weight, each.bias]) for each in twice.children()], 1)
    inputs = torch.cat([F.pad(each, (0, 1), value=1) for each in (images.mean((2, 3)), images[..., 0, 0])], 1) / 2
    torch.testing.assert_close(covariance(twice, images), covariance(both, inputs[:, None, None]))
    with pytest.raises(InputError, match="SqueezeNet's ReLU"):
        covariance(torch.nn.Sequential(convolution, torch.nn.Tanh(), *pooled[1:]), 9 * images)


def test_the_probe_takes_hiera():
    network = uq.nn.Backbone("sam2_hiera_tiny", pretrained=False, depths=(1.0,)).build(3, (3, 64, 64))
    assert uq.nn.features(network, torch.rand(1, 3, 64, 64)).shape == (1, 3 * 768)
