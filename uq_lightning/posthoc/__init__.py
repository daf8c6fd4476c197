"""Steps that are fitted on held-out images after training, and saved with the weights."""

from uq_lightning.posthoc.binning import Binning
from uq_lightning.posthoc.conformal import ConformalSets
from uq_lightning.posthoc.familiarity import FeatureDistance
from uq_lightning.posthoc.finding_sets import FindingSets
from uq_lightning.posthoc.novelty import FlagByFalseAlarms, Novelty
from uq_lightning.posthoc.operating_point import OperatingPoint
from uq_lightning.posthoc.referral import ReferByErrorBound, ReferByRate
from uq_lightning.posthoc.regression import ConformalIntervals, VarianceScaling
from uq_lightning.posthoc.screening import ScreeningRule
from uq_lightning.posthoc.shift import ShiftCalibration
from uq_lightning.posthoc.shift_temperature import ShiftTemperature
from uq_lightning.posthoc.step import Step
from uq_lightning.posthoc.temperature import TemperatureScaling

__all__ = [
    "Binning",
    "ConformalIntervals",
    "ConformalSets",
    "FeatureDistance",
    "FindingSets",
    "FlagByFalseAlarms",
    "Novelty",
    "OperatingPoint",
    "ReferByErrorBound",
    "ReferByRate",
    "ScreeningRule",
    "ShiftCalibration",
    "ShiftTemperature",
    "Step",
    "TemperatureScaling",
    "VarianceScaling",
]
