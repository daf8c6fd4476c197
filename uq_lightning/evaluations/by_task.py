"""The Evaluations that each task implements in its own way, and the defaults for a task that does not."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from uq_lightning.core.metric_spec import MetricSpec
from uq_lightning.core.settings import Count, NonNegative, settings, storable
from uq_lightning.evaluations.context import Evaluation, EvaluationContext, mean
from uq_lightning.evaluations.section import Gallery, Headline, ReportSection
from uq_lightning.metrics.calibration import Binning

SHARED_METRICS = {
    "ece": MetricSpec("calibration error (ECE)", False),
    "aurc": MetricSpec("risk-coverage area", False),
    "prediction_milliseconds": MetricSpec("milliseconds to predict an image", False, main=False, compared=True),
    "referred": MetricSpec("images referred", None, main=False),
    "familiarity/flagged": MetricSpec("images flagged as unfamiliar", None, main=False),
}


class ByTask:
    """Base of the Evaluations that hold only settings, and call the task's own implementation with them."""

    reads: ClassVar[tuple[str, ...]] = ("uncertainty",)
    needs_images: ClassVar[bool] = False


@storable
@settings
class Discrimination(ByTask):
    """How often the model is right: accuracy and kappa, AUCs, or errors; by class, for up to `max_classes` of them.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        data = torch.utils.data.TensorDataset(torch.rand(6, 3, 8, 8), torch.arange(6) % 3)
        evaluation = uq.evaluations.Discrimination(max_classes=0)
        print(uq.evaluate(network, data, evaluations=[evaluation])["test/accuracy"])
        ```
    """

    max_classes: int = 20

    def __call__(self, context: EvaluationContext) -> ReportSection:
        return _of_task(context).discrimination(context, self)


@storable
@settings
class Onsets(ByTask):
    """AUC, sensitivity and specificity for "grade k or worse", for each k in `classes.onsets`, also under referral.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        data = torch.utils.data.TensorDataset(torch.rand(6, 3, 8, 8), torch.arange(6) % 3)
        grades = uq.data.Classes(("0", "1", "2"), ordered=True, onsets=(2,))
        print(uq.evaluate(network, data, classes=grades, evaluations=[uq.evaluations.Onsets()]))
        ```
    """

    def __call__(self, context: EvaluationContext) -> ReportSection:
        return _of_task(context).onsets(context, self)


@storable
@settings
class Calibration(ByTask):
    """Expected calibration error (ECE), NLL, Brier score and the reliability diagram."""

    bins: Count = 15
    binning: Binning = "width"

    def __call__(self, context: EvaluationContext) -> ReportSection:
        return _of_task(context).calibration(context, self)


@storable
@settings
class Referral(ByTask):
    """Selective prediction: the risk-coverage curve beside its baselines, and what the fitted referral rule does."""

    def __call__(self, context: EvaluationContext) -> ReportSection:
        return _of_task(context).referral(context, self)


@storable
@settings
class Sets(ByTask):
    """Coverage and size of conformal sets or intervals; by class, for up to `max_classes` of them."""

    max_classes: int = 20

    def __call__(self, context: EvaluationContext) -> ReportSection:
        return _of_task(context).sets(context, self)


@storable
@settings
class Screening(ByTask):
    """The 2 × 2 table, sensitivity, specificity and predictive values of a model's screening rule.

    Such a model's report has it whether or not it is named.
    """

    def __call__(self, context: EvaluationContext) -> ReportSection:
        return _of_task(context).screening(context, self)


@storable
@settings
class Examples(ByTask):
    """Galleries of the most and least certain images and the confident mistakes, or of a screening rule's calls.

    Attributes:
        count: The number of images in each gallery.
        maps: Show beside each photograph the regions that drove its score.

    Example:
        ```python
        callback = uq.callbacks.Evaluate([uq.evaluations.Examples()], log_images=True)
        ```
    """

    count: Count = 8
    maps: bool = True

    needs_images = True

    def __call__(self, context: EvaluationContext) -> ReportSection:
        return _of_task(context).examples(context, self)


@storable
@settings
class Density(ByTask):
    """Bits/dim, the solver's work, the regularised quantities, and the share of images flagged as unfamiliar.

    Example:
        ```python
        flow = uq.training.FlowModule(uq.flows.MLP(hidden=(8,)).build(shape=(1, 4, 4))).model
        data = torch.utils.data.TensorDataset(torch.rand(6, 1, 4, 4))
        print(uq.evaluate(flow, data, evaluations=[uq.evaluations.Density()])["test/bits_per_dim"])
        ```
    """

    reads = ("bits_per_dim",)

    def __call__(self, context: EvaluationContext) -> ReportSection:
        return _of_task(context).density(context, self)


@storable
@settings
class Samples(ByTask):
    """Samples beside real images. For 2-D data: the density, samples beside real points, and the points' paths.

    Example:
        ```python
        callback = uq.callbacks.Evaluate([uq.evaluations.Samples(count=16)], log_images=True)  # beside a FlowModule
        ```
    """

    count: Count = 32
    temperature: NonNegative = 1.0

    reads = ("bits_per_dim",)
    needs_images = True

    def __call__(self, context: EvaluationContext) -> ReportSection:
        return _of_task(context).samples(context, self)


def _declared_metrics(context: EvaluationContext, _: Discrimination) -> ReportSection:
    """Each of the task's metrics that is a mean over images, with its interval by patient."""
    record, section = context.labelled, ReportSection("Accuracy")
    for key, spec in record.task.metrics.items():
        if spec.per_image:
            metric = section.add(key, context.estimate(mean, spec.per_image(record), format=".4g"), spec.heading)
            detail = {True: "Higher is better.", False: "Lower is better.", None: ""}[spec.higher_is_better]
            section.headlines.append(Headline(spec.heading, metric, detail))
    return section


def _most_and_least_certain(context: EvaluationContext, settings: Examples) -> ReportSection:
    """The most and least certain images, with their rows of `predictions.csv`."""
    record, section, count = context.predictions, ReportSection("Images"), settings.count
    order = np.argsort(record.uncertainty, kind="stable")
    for title, chosen in {"Most certain": order[:count], "Least certain": order[::-1][:count]}.items():
        table = context.model.table(record.select(chosen)).set_index("id").filter(regex="^(label|p_|pred|uncert)")
        texts = [
            [name, *(f"{key} {value:.3g}" for key, value in row.dropna().items())]
            for name, row in table.astype(float).iterrows()
        ]
        photographs = [context.images.photograph(row) for row in chosen]
        section.galleries.append(Gallery(title, "By uncertainty.", context.pixels(chosen), texts, photographs))
    return section


def _nothing(context: EvaluationContext, evaluation: ByTask) -> ReportSection:
    return ReportSection(type(evaluation).__name__)


@dataclass(frozen=True)
class TaskEvaluations:
    """A task's implementation of each evaluation, which it holds as `evaluations`. An unset one gives no metrics."""

    discrimination: Callable[[EvaluationContext, Discrimination], ReportSection] = _declared_metrics
    onsets: Callable[[EvaluationContext, Onsets], ReportSection] = _nothing
    calibration: Callable[[EvaluationContext, Calibration], ReportSection] = _nothing
    referral: Callable[[EvaluationContext, Referral], ReportSection] = _nothing
    sets: Callable[[EvaluationContext, Sets], ReportSection] = _nothing
    screening: Callable[[EvaluationContext, Screening], ReportSection] = _nothing
    examples: Callable[[EvaluationContext, Examples], ReportSection] = _most_and_least_certain
    density: Callable[[EvaluationContext, Density], ReportSection] = _nothing
    samples: Callable[[EvaluationContext, Samples], ReportSection] = _nothing


def _of_task(context: EvaluationContext) -> TaskEvaluations:
    return getattr(context.model.task, "evaluations", TaskEvaluations())


OF_A_RECORD: tuple[Evaluation, ...] = (Discrimination(), Onsets(), Calibration(), Referral(), Sets())
