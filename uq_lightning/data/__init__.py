"""Sources of images, their splits and preprocessing, samplers and augmentation."""

from uq_lightning.data.augmentation import Augmentation
from uq_lightning.data.classes import Classes
from uq_lightning.data.corruptions import SimpleCorruptions, StandardCorruptions
from uq_lightning.data.digits import DigitFindings, Digits, DigitScenes
from uq_lightning.data.folders import Folder, Unlabelled
from uq_lightning.data.fundus import Fundus
from uq_lightning.data.points import Points, Vectors
from uq_lightning.data.preprocessing import Resize
from uq_lightning.data.public import CIFAR10, MNIST
from uq_lightning.data.samplers import BalancedThenStratified, Shuffled
from uq_lightning.data.splits import Splitting
from uq_lightning.data.table import Table
from uq_lightning.data.toys import Toy

__all__ = [
    "CIFAR10",
    "MNIST",
    "Augmentation",
    "BalancedThenStratified",
    "Classes",
    "DigitFindings",
    "DigitScenes",
    "Digits",
    "Folder",
    "Fundus",
    "Points",
    "Resize",
    "Shuffled",
    "SimpleCorruptions",
    "Splitting",
    "StandardCorruptions",
    "Table",
    "Toy",
    "Unlabelled",
    "Vectors",
]
