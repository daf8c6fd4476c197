"""The Evaluations that ask one question of every task. Each task's folder has its answers."""

from typing import ClassVar

from uq_lightning.core.settings import Count, settings, storable
from uq_lightning.evaluations.defaults import DEFAULT_ANSWERS
from uq_lightning.evaluations.findings import Findings
from uq_lightning.evaluations.trial import Evaluation, Trial
from uq_lightning.metrics.calibration import Binning


class Question:
    """It finds nothing for a task that has no answer under its `name`."""

    name: ClassVar[str]
    reads: ClassVar[tuple[str, ...]] = ("uncertainty",)
    needs_images: ClassVar[bool] = False

    def __call__(self, trial: Trial) -> Findings:
        answer = {**DEFAULT_ANSWERS, **trial.model.task.evaluations}.get(self.name)
        return answer(trial, self) if answer else Findings(type(self).__name__)


@storable
@settings
class Discrimination(Question):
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

    name = "discrimination"


@storable
@settings
class Onsets(Question):
    """For each of the classes' `onsets`: AUC, sensitivity and specificity, and what referral does to them.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        data = torch.utils.data.TensorDataset(torch.rand(6, 3, 8, 8), torch.arange(6) % 3)
        grades = uq.data.Classes(("0", "1", "2"), ordered=True, onsets=(2,))
        print(uq.evaluate(network, data, classes=grades, evaluations=[uq.evaluations.Onsets()]))
        ```
    """

    name = "onsets"


@storable
@settings
class Calibration(Question):
    """Expected calibration error (ECE), NLL, Brier score and the reliability diagram."""

    bins: Count = 15
    binning: Binning = "width"

    name = "calibration"


@storable
@settings
class Referral(Question):
    """Selective prediction: the risk-coverage curve beside its baselines, and what the fitted referral rule does."""

    name = "referral"


@storable
@settings
class Sets(Question):
    """Coverage and size of conformal sets or intervals; by class, for up to `max_classes` of them."""

    max_classes: int = 20

    name = "sets"


@storable
@settings
class Screening(Question):
    """For a model with a screening rule: the 2 × 2 table, sensitivity, specificity and predictive values.

    Such a model's report has it whether or not it is named.
    """

    name = "screening"


@storable
@settings
class Examples(Question):
    """The most and least certain images and the confident mistakes, `count` of each; or those of a screening rule.

    Attributes:
        maps: Show beside each photograph the regions that drove its score.

    Example:
        ```python
        callback = uq.callbacks.Evaluate([uq.evaluations.Examples()], log_images=True)
        ```
    """

    count: Count = 8
    maps: bool = True

    name = "examples"
    needs_images = True


OF_A_RECORD: tuple[Evaluation, ...] = (Discrimination(), Onsets(), Calibration(), Referral(), Sets())
