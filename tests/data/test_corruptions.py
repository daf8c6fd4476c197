import numpy as np
import pytest
import torch

from uq_lightning.core.errors import InputError
from uq_lightning.data import SimpleCorruptions, StandardCorruptions
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.public import published_corruptions


@pytest.mark.parametrize("family", [SimpleCorruptions(), StandardCorruptions()])
@pytest.mark.parametrize("channels", [1, 3])
def test_every_type_damages_an_image_the_same_way_in_any_batch(family, channels):
    pixels = torch.rand(2, channels, 32, 32).mul(255).round() / 255
    stream = np.random.get_state()[1].copy()
    assert not set(family.fitting) & set(family.scoring)
    for name in family.fitting + family.scoring:
        images = family.apply(ImageSet.in_memory(pixels), [name], 5)
        damaged = images[[0, 1]].images
        assert torch.equal(damaged, damaged.clamp(0, 1)), name
        assert (damaged - pixels).abs().mean() > 0.002, name
        assert torch.equal(images[[1]].images[0], damaged[1]), name
    assert (np.random.get_state()[1] == stream).all()


def test_spatter_without_a_drop_leaves_the_image_as_it_is():
    grey, family = np.full((3, 32, 32), 0.6), StandardCorruptions()
    means = [family.corrupt(grey, "spatter", 1, np.random.default_rng(seed)).mean() for seed in range(100)]
    assert min(means) == pytest.approx(0.6, abs=0.005)


def test_cifar10_c_holds_the_severities_in_turn(tmp_path):
    np.save(tmp_path / "labels.npy", np.tile([3, 9], 5))
    np.save(tmp_path / "fog.npy", np.arange(10, dtype=np.uint8).repeat(32 * 32 * 3).reshape(10, 32, 32, 3))
    rows = published_corruptions(tmp_path)["fog"](3).rows
    assert rows[["item", "label"]].to_numpy().tolist() == [[4, "cat"], [5, "truck"]]
    (tmp_path / "fog.npy").write_bytes((tmp_path / "fog.npy").read_bytes()[:999])
    with pytest.raises(InputError, match=r"fog\.npy"):
        published_corruptions(tmp_path)["fog"](3)
