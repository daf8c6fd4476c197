"""Robustness to small ℓ₂ perturbations: certificates, attacks, and the heat-equation loss."""

from uq_lightning.smoothing.attacks import ddn_distance, pgd, pgd_distance
from uq_lightning.smoothing.certification import certify, certify_staged, predict
from uq_lightning.smoothing.heat import HeatLoss, radius_estimate
from uq_lightning.smoothing.margin import MarginLoss
from uq_lightning.smoothing.perturbations import Adversarial, FastGradientSign, Noise, SmoothAdv

__all__ = [
    "Adversarial",
    "FastGradientSign",
    "HeatLoss",
    "MarginLoss",
    "Noise",
    "SmoothAdv",
    "certify",
    "certify_staged",
    "ddn_distance",
    "pgd",
    "pgd_distance",
    "predict",
    "radius_estimate",
]
