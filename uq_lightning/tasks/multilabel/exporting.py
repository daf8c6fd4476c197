"""A multi-label model's part of `model.json` and of the model card."""

from uq_lightning import posthoc
from uq_lightning.tasks.exporting import Column, Export, Rules, Writers, rules_of
from uq_lightning.tasks.multiclass.exporting import WRITERS
from uq_lightning.tasks.multilabel.each_finding import EachFinding
from uq_lightning.tasks.multilabel.exported import image_columns


def _by_finding(step: EachFinding) -> Rules:
    return {"findings": {name: rules_of([own], WRITERS) for name, own in step.copies.items()}}


_WRITERS: Writers = {EachFinding: _by_finding, posthoc.FindingSets: lambda step: {"least_log_odds": step.threshold}}
_COLUMNS = (
    Column("`p_…`", "Each probability."),
    Column("`uncertainty`", "The score that referral goes by."),
    Column("`set`, `set_size`", "The conformal prediction set.", "least_log_odds"),
    Column("`positive_…`", "Whether the image reaches the operating point.", "screening"),
)


def export(names: tuple[str, ...]) -> Export:
    gives = "a probability for each of these findings"
    note = "A row that names no finding is the mean over the findings, but for the sets and the images referred."
    return Export("multilabel", image_columns, _WRITERS, gives, _COLUMNS, names, shown=names, scopes=names, note=note)
