import colorsys

import pytest
import torch
from torchvision.transforms.v2 import functional as reference

from uq_lightning.data import Augmentation

NOTHING = {"crop": 0, "brightness": 0, "hue": 0, "saturation": (1, 1), "contrast": (1, 1), "rotation": 0}
NOTHING |= {"horizontal_flip": 0, "vertical_flip": 0}


def only(images, uniform=1.0, **settings):
    return Augmentation(**NOTHING | settings).transform(images, torch.full((len(images), 14), uniform))


def close(actual, expected, tolerance=1e-5):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("channels", [1, 3])
def test_each_step_alone(channels):
    images = torch.rand(2, channels, 12, 12)
    close(only(images), images)
    close(only(images, 0.0, horizontal_flip=1), images.flip(3))
    close(only(images, 0.0, vertical_flip=1), images.flip(2))
    close(only(images, rotation=90), images.rot90(1, (2, 3)))
    close(only(images, brightness=0.25), (images + 0.25).clamp(0, 1))
    close(only(images, saturation=(2, 2)), reference.adjust_saturation(images, 2), 2e-4)
    mean = images.mean((2, 3), keepdim=True)
    close(only(images, contrast=(2, 2)), (mean + 2 * (images - mean)).clamp(0, 1))
    close(only(images, shift=0.25)[..., 3:, 3:], images[..., :-3, :-3])


def test_a_third_of_a_turn_is_the_hsv_shift():
    hue, saturation, value = colorsys.rgb_to_hsv(0.7, 0.4, 0.1)
    turned = only(torch.tensor([0.7, 0.4, 0.1]).view(1, 3, 1, 1), hue=1 / 3)
    close(turned.flatten(), torch.tensor(colorsys.hsv_to_rgb(hue + 1 / 3, saturation, value)))


def test_crop_is_resized_back():
    images = torch.rand(1, 3, 16, 16)
    expected = reference.resized_crop(images, 2, 2, 12, 12, [16, 16])
    close(only(images, 0.5, crop=1, crop_margin=0.25)[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1])


def test_rotation_of_a_wide_image_keeps_angles():
    images = torch.rand(1, 1, 8, 16)
    close(only(images, rotation=90)[..., 4:12], images[..., 4:12].rot90(1, (2, 3)))


def test_each_image_gets_its_own_transformation_within_range():
    augmented = Augmentation.fundus_paper()(torch.rand(1, 3, 16, 16).expand(32, -1, -1, -1))
    assert len(augmented.flatten(1).unique(dim=0)) == 32
    assert augmented.min() >= 0
    assert augmented.max() <= 1


@pytest.mark.gpu
def test_the_gpu_agrees_with_the_cpu():
    images, uniforms = torch.rand(4, 3, 32, 32), torch.rand(4, 14)
    augment = Augmentation.fundus_paper()
    close(augment.transform(images.cuda(), uniforms).cpu(), augment.transform(images, uniforms), 1e-3)
