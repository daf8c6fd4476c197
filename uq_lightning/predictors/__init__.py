"""Ways to draw several predictions for each image from a network."""

from uq_lightning.predictors.augmentation import TestTimeAugmentation
from uq_lightning.predictors.base import OnePass, Predictor
from uq_lightning.predictors.noise import NoiseAverage

__all__ = ["NoiseAverage", "OnePass", "Predictor", "TestTimeAugmentation"]
