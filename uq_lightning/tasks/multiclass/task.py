"""The task of a classifier."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.errors import InputError
from uq_lightning.core.probabilities import log_probabilities, probabilities
from uq_lightning.core.record import Record
from uq_lightning.core.settings import settings, storable
from uq_lightning.core.task import Task
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.classes import Classes
from uq_lightning.data.folds import Stratum
from uq_lightning.io.tables.names import class_key
from uq_lightning.models.head_fitting import Fit, Ridge
from uq_lightning.models.model import Model
from uq_lightning.posthoc.binning import with_confidence
from uq_lightning.posthoc.step import Step
from uq_lightning.predictors.augmentation import TestTimeAugmentation
from uq_lightning.predictors.base import Predictor
from uq_lightning.tasks.categorical import set_columns
from uq_lightning.tasks.exporting import Export
from uq_lightning.tasks.multiclass.adaptive import draw_until_settled
from uq_lightning.tasks.multiclass.calibration import calibration
from uq_lightning.tasks.multiclass.columns import DERIVED, summarise
from uq_lightning.tasks.multiclass.discrimination import discrimination
from uq_lightning.tasks.multiclass.examples import examples
from uq_lightning.tasks.multiclass.exporting import export
from uq_lightning.tasks.multiclass.metrics import METRICS
from uq_lightning.tasks.multiclass.onsets import onsets
from uq_lightning.tasks.multiclass.probe import fit_probe
from uq_lightning.tasks.multiclass.referral import referral
from uq_lightning.tasks.multiclass.saved import saved_metrics, saved_names
from uq_lightning.tasks.multiclass.screening import screening
from uq_lightning.tasks.multiclass.sets import sets

IGNORED = -100
_OF_SEVERAL_DRAWS = r"draws|iqr|mutual_information|onset-?\d+_(iqr|one_pass)"  # scores that say nothing of one pass


@storable
@settings
class Multiclass(Task):
    """A label is a class's number, outputs are logits `[B, C]`, and a draw is log softmax(logits).

    One logit z, as `[B]` or `[B, 1]`, is a binary classifier with p(class 1) = sigmoid(z): the logits (0, z).

    Its record has `log_probs` `[N, C]` after any calibration, the same from `one_pass`, `probs`, `predicted`,
    `confidence`, `errors` and `uncertainty`, and from a Lipschitz network `radius`. The scores are `iqr`,
    `mutual_information`, and each onset's median, IQR and one pass, all uncalibrated; and `margin`, `entropy` and
    `doubt`, which is 1 − confidence.

    A label of −100 is ignored, as by torch's cross-entropy: its image takes no part in any loss or metric. A soft label
    `[B, C]` is trained on as it is, and measured by its likeliest class.

    Attributes:
        ignore: A further label to ignore, such as −1 or 255.

    Example:
        ```python
        task = uq.tasks.Multiclass()
        draw = task.link(task.outputs(torch.tensor([2.0]), count=1))
        assert torch.isclose(draw.exp()[0, 1], torch.tensor(2.0).sigmoid())
        ```
    """

    classes: Classes = Classes()
    ignore: int | None = None

    title = "a classifier"
    has_rankings = True
    derived_scores = ("margin", "entropy", "doubt")
    columns = ("log_probs",)
    decisions = ("before_table",)  # `log_probs` as they were before a calibration that must not change decisions
    derived: ClassVar = DERIVED
    metrics: ClassVar = METRICS
    evaluations: ClassVar = {
        each.__name__: each for each in (discrimination, onsets, calibration, referral, sets, screening, examples)
    }
    exported = "classifier"
    saved_names = staticmethod(saved_names)
    saved_metrics = staticmethod(saved_metrics)

    def read(self, source: Source) -> Catalogue:
        return source.read()

    def bind(self, catalogue: Catalogue) -> Self:
        classes = self.classes.found_in(catalogue.rows.get("label", ()), catalogue.classes)
        if catalogue.unlabelled and not self.classes.names and set(classes.names) == {"-1", "0", "1"}:
            raise InputError(
                "The labels are -1, 0, 1 and empty, as CheXpert writes uncertain, absent, present and not mentioned. "
                "Rewrite them as 0 and 1, or give two or more such columns to task=multilabel. If they are three "
                "classes, set classes.names=[-1,0,1]."
            )
        return replace(self, classes=classes)

    def with_classes(self, classes: Classes) -> Self:
        return replace(self, classes=classes)

    def with_size(self, size: int) -> Self:
        if self.size not in (0, size):
            raise InputError(f"The network gives {size} classes, and {self.size} are named.")
        return self if self.size else self.with_classes(self.classes.found_in((), order=list(map(str, range(size)))))

    @property
    def size(self) -> int:
        return len(self.classes)

    @property
    def stratum(self) -> Stratum:
        """Strata go by name, so the highest is the worst grade only if the names sort so."""
        keys = [class_key(self.classes.names[place]) for place in self.classes.grades.argsort()]
        return "highest" if self.classes.ordered and keys == sorted(keys) else "rarest"

    def encode(self, labels: Sequence[str]) -> np.ndarray:
        return self.classes.encode(labels)

    def build(self, architecture: Any, shape: tuple[int, ...], *, fetch: bool) -> nn.Module:
        """A network without a task is a classifier's."""
        return architecture.build(self.size, shape, fetch=fetch)

    def targets(self, labels: Tensor) -> Tensor:
        if labels.ndim == 2 and labels.shape[1] == 1:
            labels = labels[:, 0]
        elif _are_soft(labels):
            labels = labels.float().argmax(1)
        if labels.ndim != 1 or (labels.is_floating_point() and (labels % 1 != 0).any()):
            raise InputError(
                f"A label must be one class, as a whole number, one-hot or soft. These are {labels.dtype} "
                f"{list(labels.shape)}, and begin {labels.flatten()[:4].tolist()}. "
                "For findings or numbers, see uq.tasks."
            )
        return labels.long() if self.ignore is None else labels.long().masked_fill(labels == self.ignore, IGNORED)

    def training_targets(self, labels: Tensor) -> Tensor:
        return labels.float() if _are_soft(labels) and (labels % 1 != 0).any() else self.targets(labels)

    def is_labelled(self, labels: np.ndarray) -> np.ndarray:
        return labels != IGNORED

    def require_labels(self, labels: Tensor | np.ndarray, size: int) -> None:
        """On a GPU, the loss would fail without saying why."""
        if labels.ndim == 2:
            if labels.shape[1] != size:
                raise InputError(f"The labels have {labels.shape[1]} classes, and the network {size}.")
        elif len(known := labels[labels != IGNORED]) and not 0 <= known.min() <= known.max() < size:
            stray = known.min() if known.min() < 0 else known.max()
            raise InputError(
                f"The labels run from {known.min()} to {known.max()}, and the network's classes from 0 to {size - 1}. "
                f"If {stray} marks images without a label, use task=uq.tasks.Multiclass(ignore={stray})."
            )

    def shows_every_output(self, labels: np.ndarray) -> bool:
        return len(np.unique(labels)) == self.size

    def outputs(self, given: object, count: int) -> Tensor:
        if not isinstance(given, Tensor):
            raise InputError(
                f"A network must give a tensor of logits [B, C], and this one gives a {type(given).__name__}. Wrap it "
                "in a module that returns the logits alone."
            )
        if given.ndim <= 2 and given.numel() == count and given.shape[:1] in ((), (count,)):
            return F.pad(given.reshape(count, 1), (1, 0))
        if given.ndim != 2 or given.shape[0] != count:
            raise InputError(
                f"A network must give logits [B, C], and for B = {count} images this one gives {list(given.shape)}."
            )
        return given

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        if targets.ndim == 2:
            return F.cross_entropy(outputs, targets, label_smoothing=smoothing)
        total = F.cross_entropy(outputs, targets, reduction="sum", label_smoothing=smoothing)
        return total / (targets != IGNORED).sum().clamp(min=1)  # torch's own mean of no images is NaN

    def batch_metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        classes = targets.argmax(1) if targets.ndim == 2 else targets
        return {"accuracy": (outputs.argmax(1) == classes).sum() / (classes != IGNORED).sum().clamp(min=1)}

    def curvature(self, outputs: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        return probabilities(outputs), probabilities(outputs)

    def link(self, outputs: Tensor) -> Tensor:
        return log_probabilities(outputs)

    def mean(self, draws: Tensor) -> Tensor:
        """The logarithm of the mean probability."""
        return draws.logsumexp(1) - math.log(draws.shape[1])

    def plain(self, pooled: Tensor) -> Tensor:
        return pooled.exp()

    def median(self, draws: Tensor) -> Tensor:
        """The logarithm of each class's median probability, renormalised, since medians do not sum to 1."""
        count, plain = draws.shape[1], draws.is_cpu and not draws.requires_grad
        ordered = torch.from_numpy(np.sort(draws.numpy(), 1)) if plain else draws.sort(1).values  # six times faster
        return self.link(torch.logaddexp(ordered[:, (count - 1) // 2], ordered[:, count // 2]) - math.log(2))

    def fit_probe(self, head: nn.Module, units: nn.Module, ridge: Ridge, targets: Tensor, penalty: float | None) -> Fit:
        return fit_probe(head, ridge, targets, penalty)

    def summarise(self, predictor: Predictor, draws: Tensor) -> dict[str, Tensor]:
        diseased = {onset: torch.from_numpy(self.classes.grades >= onset) for onset in self.classes.onsets}
        return summarise(predictor, draws, diseased)

    def drawn(self, model: Model, predictor: Predictor, images: Tensor) -> dict[str, Tensor]:
        decides = any(step.split == "calibration" for step in model.posthoc)
        if model.deployment.adaptive and decides and isinstance(predictor, TestTimeAugmentation):
            return draw_until_settled(model, predictor, images)
        return super().drawn(model, predictor, images)

    def completed(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        diseased = {f"onset{onset}_one_pass": self.classes.grades >= onset for onset in self.classes.onsets}
        return values | {name: probabilities(values["one_pass"])[:, mask].sum(1) for name, mask in diseased.items()}

    @property
    def score_names(self) -> tuple[str, ...]:
        kinds = ("median", "iqr", "one_pass")
        return "iqr", "mutual_information", *(f"onset{onset}_{kind}" for onset in self.classes.onsets for kind in kinds)

    def written(self, record: Record, step: Step, result: np.ndarray) -> Record:
        if not step.calibrates:
            return record.updated(**{step.writes: result})
        if step.writes == "confidence":
            result = with_confidence(record.log_probs.astype(np.float64), result).astype(record.log_probs.dtype)
        # Decisions must rest neither on the other images nor on a table's ties.
        keeps_decisions = step.depends_on_input or step.writes == "confidence"
        before = record.deciding if keeps_decisions else record.before_table
        return record.updated(log_probs=log_probabilities(result), before_table=before)

    def table(self, record: Record) -> pd.DataFrame:
        names = np.array(self.classes.names, object)
        first = {
            "label": None if record.labels is None else names[record.labels],
            "prediction": np.where(np.isnan(record.confidence), "", names[record.predicted]),
            "confidence": record.confidence,
            "uncertainty": record.uncertainty,
        }
        last = {} if record.sets is None else set_columns(names, record.sets)
        if record.radius is not None:
            last["radius"] = np.floor(record.radius * 1e5) / 1e5  # so that writing it cannot round it up
        if record.screening is not None:
            last["positive"] = record.screening["positive"].to_numpy(int)
            if "positive" not in names:  # or the disease's class gives that column
                last["p_positive"] = record.screening["p_positive"].to_numpy()
        probs = pd.DataFrame(record.probs, columns=[f"p_{name}" for name in names])
        return pd.concat([self._table(record, first, last), probs], axis=1)

    def scores(self, record: Record) -> dict[str, np.ndarray]:
        drawn = [name for name in record.scores if record.sampled or not re.fullmatch(_OF_SEVERAL_DRAWS, name)]
        scores = {name: record.score(name) for name in ("margin", "entropy", *drawn) if name != "radius"}
        if self.classes.ordered:
            scores["median_grade"] = np.array(self.classes.names)[self.classes.median(record.probs)]
        if record.screening is not None and "has_disease" in record.screening:
            scores["has_disease"] = record.screening["has_disease"].to_numpy(int)
        return scores

    def uncertainties(self, record: Record) -> dict[str, np.ndarray]:
        names = ["doubt", "margin", "entropy", *(["iqr", "mutual_information"] if record.sampled else [])]
        return {name: record.score(name) for name in names}

    def patients(self, record: Record) -> pd.DataFrame:
        table = record.screening.filter(regex="^patient_").rename(columns=lambda name: name.removeprefix("patient_"))
        if "visit" in table and not table["visit"].any():
            table = table.drop(columns="visit")
        order = ["p_positive", "decision", "reason", "positive", "has_disease", "visit", "images", "eyes"]
        table = table.filter(order).astype({name: int for name in ("positive", "has_disease") if name in table})
        table.insert(0, "patient", record.patients_or_ids)
        return table.iloc[record.examinations].reset_index(drop=True)

    def export(self) -> Export:
        return export(self.classes)


def _are_soft(labels: Tensor) -> bool:
    """Whether each row is a distribution over the classes, as a one-hot label is too."""
    if labels.ndim != 2 or labels.shape[1] < 2:
        return False
    return bool((labels >= 0).all() and ((labels.float().sum(1) - 1).abs() < 0.01).all())
