"""Continuous normalising flows (Grathwohl et al. 2019), regularised as by Finlay et al. (2020)."""

from uq_lightning.flows.architectures import MLP, Multiscale, ResidualMLP, UNet
from uq_lightning.flows.continuous import ContinuousFlow
from uq_lightning.flows.familiarity import FeatureFlow
from uq_lightning.flows.pixels import Dequantisation
from uq_lightning.flows.solver import Solver

__all__ = ["MLP", "ContinuousFlow", "Dequantisation", "FeatureFlow", "Multiscale", "ResidualMLP", "Solver", "UNet"]
