import pytest
import torch

import uq_lightning as uq
from uq_lightning.nn import Backbone, Timm, Torchvision


@pytest.mark.parametrize(
    ("architecture", "side", "sizes"),
    [
        (Backbone("test_vit", pretrained=False), 40, (32, 48)),
        (Timm("test_vit", pretrained=False), 47, (32, 48)),
        (Timm("test_convnext", pretrained=False), 34, (32, 36)),
        (Backbone("vit_tiny_patch16_224", pretrained=False), 40, (32, 48)),  # test_vit asserts; this one would not
        (Torchvision("swin_t", pretrained=False), 34, (32, 36)),
    ],
)
def test_a_size_that_would_lose_the_edge_is_refused(architecture, side, sizes):
    with pytest.raises(uq.InputError, match=r"preprocessing\.size={} or preprocessing\.size={}\.".format(*sizes)):
        architecture.build(2, (3, side, side))


@pytest.mark.parametrize(
    ("name", "side"), [("test_vit", 48), ("test_convnext", 36), ("test_resnet", 37), ("pvt_v2_b0", 36)]
)
def test_a_size_that_is_taken_lets_the_last_pixel_count(name, side):
    images = torch.rand(1, 3, side, side, requires_grad=True)
    Timm(name, pretrained=False).build(2, (3, side, side)).eval()(images)[0, 0].backward()
    assert images.grad[..., -1, :].any()
    assert images.grad[..., -1].any()


def test_a_stored_network_of_such_a_size_still_opens():
    network = Backbone("test_convnext", pretrained=False).build(2, (3, 34, 34), fetch=False)
    assert network(torch.rand(1, 3, 34, 34)).shape == (1, 2)
