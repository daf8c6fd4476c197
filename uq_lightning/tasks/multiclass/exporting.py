"""A classifier's part of `model.json` and of the model card."""

from uq_lightning import posthoc
from uq_lightning.data.classes import Classes
from uq_lightning.tasks.exporting import Column, Export, Writers, attributes
from uq_lightning.tasks.multiclass.exported import image_columns

WRITERS: Writers = {
    posthoc.TemperatureScaling: lambda step: {"temperature": step.temperature},
    posthoc.ConformalSets: lambda step: {"sets": attributes(step, "score", "penalty", "free", "thresholds")},
    posthoc.ScreeningRule: lambda step: {
        "screening": attributes(step, "diseased", "thresholds", "curves") | {"protocol": step.protocol or {}}
    },
}
_COLUMNS = (
    Column("`prediction`, `confidence`", "The likeliest class, and its probability."),
    Column("`p_…`", "Each probability."),
    Column("`uncertainty`", "The score that referral goes by."),
    Column("`set`, `set_size`", "The conformal prediction set.", "sets"),
    Column("`positive`", "Whether the image reaches the operating point.", "screening"),
)


def export(classes: Classes) -> Export:
    return Export("classifier", image_columns, WRITERS, "one of these classes", _COLUMNS, classes.names, classes.shown)
