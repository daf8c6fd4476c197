import pytest
import torch
from torch import nn

from uq_lightning.nn import SmallConvNet, Timm
from uq_lightning.nn.folding import HalfPrecision, fold_norms


class Branching(nn.Module):
    """Of its three norm layers, only the last is the one reader of a convolution that is called once."""

    def __init__(self):
        super().__init__()
        self.read_twice, self.called_twice, self.plain = (nn.Conv2d(3, 3, 1) for _ in range(3))
        self.first, self.second, self.third = (nn.BatchNorm2d(3) for _ in range(3))

    def forward(self, images):
        features = self.read_twice(images)
        features = self.second(self.called_twice(self.first(features) + features))
        return self.third(self.plain(self.called_twice(features))).mean((2, 3))


def norms(network):
    return sum(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (Branching, 2),
        (lambda: SmallConvNet().build(5, (3, 32, 32)), 0),
        (lambda: Timm("test_efficientnet", pretrained=False, batch_renorm=True).build(5, (3, 32, 32)), 0),
    ],
)
def test_folding_keeps_the_outputs_and_the_original(build, left):
    network, images = build(), torch.rand(4, 3, 32, 32)
    for _ in range(3):
        network(images)  # moves the running statistics
    before, folded = norms(network), fold_norms(network, (3, 32, 32))
    assert (norms(folded), norms(network), network.training) == (left, before, True)
    torch.testing.assert_close(folded(images), network.eval()(images), atol=1e-5, rtol=1e-4)


def test_half_precision_does_not_round_the_logits():
    network, images = SmallConvNet((4,), 1).build(5, (1, 8, 8)).eval(), torch.rand(4, 1, 8, 8)
    logits = HalfPrecision(fold_norms(network, (1, 8, 8)), torch.bfloat16)(images)
    assert 0 < (logits - network(images)).abs().max() < 0.02
    assert not torch.equal(logits, logits.bfloat16().float())
