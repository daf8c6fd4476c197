"""Ways to draw several predictions for each image from a network."""

from uq_lightning.predictors.augmentation import TestTimeAugmentation
from uq_lightning.predictors.base import OnePass, Predictor
from uq_lightning.predictors.batch_norm import MonteCarloBatchNorm
from uq_lightning.predictors.ensemble import Ensemble
from uq_lightning.predictors.laplace import LastLayerLaplace
from uq_lightning.predictors.noise import NoiseAverage
from uq_lightning.predictors.sampled import MonteCarloDropout, Variational
from uq_lightning.predictors.swag import SWAG

__all__ = [
    "SWAG",
    "Ensemble",
    "LastLayerLaplace",
    "MonteCarloBatchNorm",
    "MonteCarloDropout",
    "NoiseAverage",
    "OnePass",
    "Predictor",
    "TestTimeAugmentation",
    "Variational",
]
