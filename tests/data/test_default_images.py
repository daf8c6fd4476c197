"""With no setting given, augmentation and preprocessing keep the label and the whole picture."""

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_module
from hydra.utils import instantiate
from PIL import Image

from uq_lightning.core.settings import describe, rebuild
from uq_lightning.data import Augmentation, Resize


def configured(group, *overrides):
    with initialize_config_module("uq_lightning.conf", version_base="1.3"):
        return instantiate(compose("train", list(overrides))[group], _convert_="all")


def test_python_and_the_commands_have_the_same_recipes():
    assert configured("augmentation") == Augmentation()
    assert configured("augmentation", "augmentation=fundus_paper") == Augmentation.fundus_paper()
    assert configured("preprocessing") == Resize() != configured("preprocessing", "preprocessing=centre_square")


def test_the_default_augmentation_moves_no_pixel_and_hardly_changes_a_colour():
    image = 0.2 + 0.5 * torch.rand(1, 3, 6, 10, generator=torch.Generator().manual_seed(0))
    image[:, 0] += 0.1
    drawn = Augmentation()(image.expand(200, -1, -1, -1))
    assert (drawn - image).abs().max() < 0.08
    assert (drawn - image).mean((2, 3)).abs().max() < 0.025
    assert drawn.std(0).min() > 0.005  # test-time augmentation has something to measure


def test_the_default_preprocessing_keeps_both_ends_and_keep_takes_the_centre_square():
    wide = np.tile(np.arange(0, 240, 10, dtype=np.uint8), (8, 1))
    for pixels in (wide, wide.T):
        picture = Image.fromarray(pixels)
        assert (Resize(8, 1)(picture)[0] == np.array(picture.resize((8, 8), Image.Resampling.BICUBIC))).all()
    picture = Image.fromarray(wide)
    assert (Resize(8, 1, keep=1)(picture) == wide[:, 8:16]).all()
    assert (Resize(8, 1, stretch=False)(picture) == wide[:, 8:16]).all()
    assert (Resize(4, 1, keep=0.5)(picture) == wide[2:6, 10:14]).all()
    assert (rebuild(describe(Resize(8, 1)))(picture) == Resize(8, 1)(picture)).all()


@pytest.mark.parametrize("resize", [Resize(8, 1), Resize(8, 1, keep=1)])
def test_an_array_of_the_right_shape_is_left_alone(resize):
    assert resize.leaves_alone((1, 8, 8))
    assert not resize.leaves_alone((1, 8, 9))
    assert not Resize(8, 1, keep=0.9).leaves_alone((1, 8, 8))
