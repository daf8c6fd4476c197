"""A regressor's part of `model.json` and of the model card."""

from uq_lightning import posthoc
from uq_lightning.tasks.exporting import Column, Export, Writers
from uq_lightning.tasks.regression.exported import image_columns
from uq_lightning.tasks.regression.steps import EachVarianceScaling, JointIntervals

_WRITERS: Writers = {
    posthoc.VarianceScaling: lambda step: {"variance_factor": step.factor, "added_variance": step.added},
    EachVarianceScaling: lambda step: {
        "variance_factor": [each.factor for each in step.each],
        "added_variance": [each.added for each in step.each],
    },
    **dict.fromkeys((posthoc.ConformalIntervals, JointIntervals), lambda step: {"reach": step.reach}),
}


def export(names: tuple[str, ...]) -> Export:
    ending, gives = (
        ("_…", "numbers and their standard deviations") if names else ("", "a number and its standard deviation")
    )
    columns = [
        Column(f"`prediction{ending}`, `uncertainty{ending}`", "The number, and its standard deviation."),
        Column(f"`lower{ending}`, `upper{ending}`", "Its conformal interval.", "reach"),
    ]
    return Export(
        "regression",
        image_columns,
        _WRITERS,
        f"{gives}, in the units of its training labels",
        columns,
        names,
        names,
        names,
    )
