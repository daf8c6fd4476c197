"""A regressor's part of `model.json` and of the model card."""

from uq_lightning import posthoc
from uq_lightning.tasks.exporting import Column, Export
from uq_lightning.tasks.regression.exported import image_columns

EXPORT = Export(
    image_columns,
    writers={
        posthoc.VarianceScaling: lambda step: {"variance_factor": step.factor},
        posthoc.ConformalIntervals: lambda step: {"reach": step.reach},
    },
    gives="a number and its standard deviation, in the units of its training labels",
    columns=(
        Column("`prediction`, `uncertainty`", "The number, and its standard deviation."),
        Column("`lower`, `upper`", "Its conformal interval.", "reach"),
    ),
)
