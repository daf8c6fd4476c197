from dataclasses import replace

import numpy as np
import torch

from uq_lightning.data import BalancedThenStratified, Shuffled
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.samplers import Batches

LABELS = np.repeat(range(5), [20, 4, 8, 2, 1])
IMAGES = replace(ImageSet.in_memory(torch.zeros(35, 1, 1, 1)), labels=LABELS)


def test_balanced_then_stratified():
    counts = [np.bincount(LABELS[batch]).tolist() for batch in Batches(BalancedThenStratified(), IMAGES, 0, 50)]
    assert counts == [[1] * 5] * 10 + [[3, 1, 2, 1, 1]] * 40


def test_processes_together_see_each_image_once_in_an_epoch():
    ranks = [list(Batches(Shuffled(5), IMAGES, 0, 7, rank=rank, world=2)) for rank in range(2)]
    first, second = np.stack(ranks, axis=1).reshape(2, 35)
    assert sorted(first) == sorted(second) == list(range(35))
    assert not np.array_equal(first, second)


def test_a_late_start_continues_the_sequence():
    whole = Batches(BalancedThenStratified(), IMAGES, 3, 50, rank=1, world=2)
    assert [batch.tolist() for batch in replace(whole, start=17)] == [batch.tolist() for batch in whole][17:]
