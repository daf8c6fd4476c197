"""Masks move with their images, and a draw is moved back before it is pooled."""

import pytest
import torch
from torch.nn import functional as F

import uq_lightning as uq
from uq_lightning.core.errors import InputError

STILL = {"brightness": 0, "saturation": (1, 1), "contrast": (1, 1)}
MOVES = {"crop": 0.7, "horizontal_flip": 0.5, "vertical_flip": 0.5, "rotation": 40, "shift": 0.1}


class Pointwise(torch.nn.Module):
    """Its mask moves with the image, on a grid that is half as fine."""

    task = uq.tasks.Segmentation()

    def forward(self, images):
        return {"out": 6 * F.avg_pool2d(images, 2) - 3}


def smooth(count, size=(48, 80)):
    return F.interpolate(torch.rand(count, 3, 3, 4), size, mode="bicubic").clamp(0.01, 1)


def test_a_mask_moves_with_its_image():
    images = smooth(40)
    moved, masks = uq.data.Augmentation(**STILL, **MOVES).with_masks(images, images.argmax(1))
    assert masks.dtype == torch.long
    assert (masks == -1).equal(moved.amax(1) == 0)
    assert (
        (masks == moved.argmax(1))[masks >= 0].float().mean() > 0.98 > 0.6 > (masks == images.argmax(1)).float().mean()
    )


@pytest.mark.parametrize(("moves", "error"), [({"horizontal_flip": 0.5, "vertical_flip": 0.5}, 1e-5), (MOVES, 0.01)])
def test_each_draw_is_moved_back(moves, error):
    images, network = smooth(3), Pointwise()
    draws = uq.predictors.TestTimeAugmentation(network, uq.data.Augmentation(**STILL, **moves), 12)(images)
    gaps = (draws.exp() - uq.predictors.OnePass(network)(images).exp()).abs()
    assert draws.shape == (3, 12, 3, 24, 40)
    assert gaps.mean((0, 2, 3, 4)).max() < error


def test_the_draws_of_an_ensemble_keep_their_members_apart():
    other = Pointwise()
    other.register_forward_hook(lambda _, __, given: {"out": -given["out"]})
    images, members = smooth(2), uq.predictors.Ensemble([Pointwise(), other])
    predictor = uq.predictors.TestTimeAugmentation(members, uq.data.Augmentation(**STILL, shift=0.2), 3)
    assert (predictor(images).exp() - members(images).repeat(1, 3, 1, 1, 1).exp()).abs().mean() < 0.005
    assert (predictor.pool(predictor(images)).exp() - members(images).exp().mean(1)).abs().mean() < 0.005


def test_an_augmentation_that_cannot_move_masks_is_refused():
    with pytest.raises(InputError, match="moved back"):
        uq.predictors.TestTimeAugmentation(Pointwise(), lambda images: images.flip(-1), 2)(smooth(1))
    network = torch.nn.Conv2d(3, 2, 1)
    network.task = Pointwise.task
    with pytest.raises(InputError, match="must move with their images"):
        uq.training.ClassifierModule(network, augmentation=lambda images: images.flip(-1))


@pytest.mark.parametrize(
    "architecture",
    [
        uq.nn.SmallConvNet((4, 8)),
        uq.nn.Timm("test_resnet", pretrained=False),
        uq.nn.Backbone("test_vit", pretrained=False),
        uq.nn.Torchvision("lraspp_mobilenet_v3_large", pretrained=False),
        uq.nn.SegmentationModel("unet", "test_resnet", pretrained=False),
    ],
)
def test_each_kind_of_network_gives_masks_and_features_of_a_wide_frame(architecture):
    network = uq.tasks.Segmentation(("a", "b", "c")).build(architecture, (3, 32, 64), fetch=True)
    images = smooth(2, (32, 64))
    *_, classes, height, width = uq.predictors.OnePass(network)(images).shape
    assert (classes, width, uq.nn.features(network, images).ndim) == (3, 2 * height, 2)
