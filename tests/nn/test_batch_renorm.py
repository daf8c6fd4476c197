import copy
import math

import pytest
import timm
import torch
from torch import nn

from uq_lightning.nn import BatchRenorm1d, BatchRenorm2d, convert_batch_renorm, renorm_limits

LAYERS = [(BatchRenorm1d, nn.BatchNorm1d, (8, 3)), (BatchRenorm1d, nn.BatchNorm1d, (4, 3, 5))]
LAYERS += [(BatchRenorm2d, nn.BatchNorm2d, (4, 3, 5, 5))]


def randomised(module):
    for layer in module.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
    return module


def gradients(function, layer, images):
    images = images.clone().requires_grad_()
    output = function(images)
    weights = torch.arange(output.numel()).view(output.shape).sin()
    return output, *torch.autograd.grad((output * weights).sum(), (images, layer.weight, layer.bias))


@pytest.mark.parametrize(("renorm", "norm", "shape"), LAYERS)
def test_tightest_limits_are_batch_norm(renorm, norm, shape):
    ours, theirs, images = randomised(renorm(3, r_max=1, d_max=0)), norm(3), 3 * torch.randn(shape) + 2
    theirs.load_state_dict(ours.state_dict())
    torch.testing.assert_close(gradients(ours, ours, images), gradients(theirs, theirs, images))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(("renorm", "_", "shape"), LAYERS)
def test_unclipped_training_output_is_the_evaluation_output(renorm, _, shape):
    layer, images = randomised(renorm(3, r_max=1e6, d_max=1e6)), 3 * torch.randn(shape) + 2
    expected = layer.eval()(images)
    torch.testing.assert_close(layer.train()(images), expected)


def test_clipped_outputs_and_gradients_follow_the_papers_formula():
    layer = randomised(BatchRenorm1d(3, r_max=1.5, d_max=0.5)).double()
    images = torch.randn(16, 3).double() * torch.tensor([0.1, 1, 5]) + torch.tensor([-3, 1, 4])

    def formula(x):
        mean, sigma, running = x.mean(0), (x.var(0, correction=0) + 1e-5).sqrt(), (layer.running_var + 1e-5).sqrt()
        r, d = (sigma / running).clamp(1 / 1.5, 1.5), ((mean - layer.running_mean) / running).clamp(-0.5, 0.5)
        return ((x - mean) / sigma * r.detach() + d.detach()) * layer.weight + layer.bias

    expected = gradients(formula, layer, images)
    torch.testing.assert_close(gradients(layer, layer, images), expected)


@pytest.mark.parametrize("name", ["resnet10t", "efficientnet_b0", "regnetx_002"])
def test_conversion_keeps_outputs_and_state(name):
    network, images = randomised(timm.create_model(name)).eval(), torch.rand(2, 3, 32, 32)
    converted = convert_batch_renorm(copy.deepcopy(network))
    norms = [layer for layer in converted.modules() if isinstance(layer, nn.BatchNorm2d)]
    assert norms
    assert all(isinstance(layer, BatchRenorm2d) for layer in norms)
    assert torch.equal(converted(images), network(images))
    assert list(converted.state_dict()) == list(network.state_dict())


def test_schedule():
    assert renorm_limits(0.009) == (1, 0)
    assert renorm_limits(0.5) == pytest.approx((math.e, math.exp(1.25) - 1))
