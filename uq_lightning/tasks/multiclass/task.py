"""The task of a classifier."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy.special import entr
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning import posthoc
from uq_lightning.core.errors import InputError
from uq_lightning.core.link import Softmax, are_soft
from uq_lightning.core.metric_spec import MetricSpec
from uq_lightning.core.probabilities import log_probabilities, margin_uncertainty, probabilities
from uq_lightning.core.record import Record
from uq_lightning.core.settings import settings, storable
from uq_lightning.core.task import Pooling, Stratum, Task
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.classes import Classes
from uq_lightning.evaluations.by_task import SHARED_METRICS, TaskEvaluations
from uq_lightning.io.tables.names import class_key
from uq_lightning.metrics.calibration import log_losses
from uq_lightning.models.head_fitting import Fit, Ridge, fit_cut_points
from uq_lightning.models.results import with_shared_columns
from uq_lightning.nn.architectures import Architecture
from uq_lightning.nn.heads import CutPoints, Head
from uq_lightning.posthoc.temperature import TemperatureScaling
from uq_lightning.tasks.categorical import set_columns
from uq_lightning.tasks.exporting import Column, Export, Writers, attributes
from uq_lightning.tasks.multiclass.evaluations import calibration, discrimination, referral, sets
from uq_lightning.tasks.multiclass.examples import examples
from uq_lightning.tasks.multiclass.exported import image_columns
from uq_lightning.tasks.multiclass.onsets import onsets
from uq_lightning.tasks.multiclass.saved import saved_metrics, saved_names
from uq_lightning.tasks.multiclass.screening import screening

IGNORED = -100
_OF_SEVERAL_DRAWS = r"draws|iqr|mutual_information|onset-?\d+_(iqr|one_pass)"  # scores that say nothing of one pass
# The metrics of a binary decision: a class against the rest, a screening rule, or one finding of a multi-label model.
BINARY_METRICS = {
    "auc": MetricSpec("AUC", True),
    "sensitivity": MetricSpec("sensitivity", True, main=False),
    "specificity": MetricSpec("specificity", True, main=False),
    "ppv": MetricSpec("PPV", True, main=False),
    "npv": MetricSpec("NPV", True, main=False),
    "prevalence": MetricSpec("prevalence", None, main=False),
    "reviewed": MetricSpec("for a person to review", None, main=False),
    "missed": MetricSpec("of those with the disease, called negative", False, main=False),
    "calibration_intercept": MetricSpec("calibration intercept", None, main=False),
    "calibration_slope": MetricSpec("calibration slope", None, main=False),
    "brier": MetricSpec("Brier score", False, main=False),
    "error_kept": MetricSpec("error among the images kept", False, main=False),
}
_compared = partial(MetricSpec, main=False, compared=True)
_OF_STUDIES = {
    "accuracy_one_pass": _compared("accuracy of one pass", True),
    "aurc_one_pass": _compared("risk-coverage area of one pass", False),
    "aurc_iqr": _compared("risk-coverage area by the IQR", False),
    "auc_onset{}_one_pass": _compared("AUC of one pass, grade {} or worse", True),
    "auc_onset{}_iqr@0.5": _compared("AUC, grade {} or worse, with half referred by its IQR", True),
    "auc_onset{}_one_pass@0.5": _compared("AUC, grade {} or worse, with half referred by one pass's margin", True),
    "shift/accuracy": _compared("mean accuracy under shift", True),
    "certified_radius_median": _compared("median certified radius", True),
    "certified_radius_mean": _compared("mean certified radius", True),
    "certified_radius_max": _compared("largest certified radius", True),
    "attack_distance_median": _compared("median attack distance", True),
}


def interquartile_range(values: Tensor) -> Tensor:
    return values.quantile(0.75, dim=1) - values.quantile(0.25, dim=1)


def _radius(record: Record) -> np.ndarray | None:
    """A Lipschitz network's certified ℓ₂ radius. It is 0 where a post-hoc step has changed the predicted class."""
    if "radius" not in record.values:
        return None
    return np.where(record.predicted == record.one_pass.argmax(1), record.values["radius"], 0)


def _examinations(record: Record) -> np.ndarray:
    """The first row of each patient, or of each of their visits, once a screening rule has been applied."""
    return np.flatnonzero(~record.screening.filter(["patient_visit"]).assign(patient=record.groups).duplicated())


@storable
@settings
class Multiclass(Softmax, Task):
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
    columns = ("log_probs",)
    decisions = ("before_table",)  # `log_probs` as they were before a calibration that must not change decisions
    derived: ClassVar = {
        "probs": lambda record: probabilities(record.log_probs),
        "predicted": lambda record: record.log_probs.argmax(1),
        "confidence": lambda record: record.probs.max(1),
        "errors": lambda record: record.predicted != record.known_labels,
        # The log-probabilities that rank and decide. A table's have many ties, and may depend on the other images.
        "deciding": lambda record: record.log_probs if record.before_table is None else record.before_table,
        "doubt": lambda record: np.partition(record.probs, -1, axis=1)[:, :-1].sum(1),
        "entropy": lambda record: entr(probabilities(record.deciding)).sum(1),
        "margin": lambda record: margin_uncertainty(probabilities(record.deciding)),
        "uncertainty": lambda record: record.score(record.ranked_by),
        "radius": _radius,
        "examinations": _examinations,
    }
    metrics: ClassVar = {
        "accuracy": MetricSpec("accuracy", True, lambda record: ~record.errors),
        "nll": MetricSpec(
            "negative log-likelihood", False, lambda record: log_losses(record.log_probs, record.known_labels)
        ),
        "kappa": MetricSpec("quadratic kappa", True, main=False),
        "auc_onset{}": MetricSpec("AUC, grade {} or worse", True),
        **BINARY_METRICS,
        **SHARED_METRICS,
        "set_coverage": MetricSpec("sets that hold the label", None, main=False),
        "set_size": MetricSpec("mean set size", False),
        "shift/ece": MetricSpec("mean ECE under shift", False),
        "certified_accuracy@{}": MetricSpec("certified accuracy at radius {}", True),
        **_OF_STUDIES,
        "teacher_agreement": MetricSpec("agreement with the teacher", True, main=False),
    }
    evaluations = TaskEvaluations(
        discrimination=discrimination,
        onsets=onsets,
        calibration=calibration,
        referral=referral,
        sets=sets,
        screening=screening,
        examples=examples,
    )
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
        """Splits balance a patient's worst grade if the names sort in the grades' order, or else their rarest class."""
        keys = [class_key(self.classes.names[place]) for place in self.classes.grades.argsort()]
        return "highest" if self.classes.ordered and keys == sorted(keys) else "rarest"

    def encode(self, labels: Sequence[str]) -> np.ndarray:
        return self.classes.encode(labels)

    def build(self, architecture: Architecture, shape: tuple[int, ...], *, fetch: bool) -> nn.Module:
        """A new network. It needs no `task` attribute, since a network without one is a classifier."""
        return architecture.build(self.size, shape, fetch=fetch)

    def targets(self, labels: Tensor) -> Tensor:
        labels = super().targets(labels)
        return labels if self.ignore is None else labels.masked_fill(labels == self.ignore, IGNORED)

    def training_targets(self, labels: Tensor) -> Tensor:
        return labels.float() if are_soft(labels) and (labels % 1 != 0).any() else self.targets(labels)

    def is_labelled(self, labels: np.ndarray) -> np.ndarray:
        return labels != IGNORED

    def require_labels(self, labels: Tensor | np.ndarray, size: int) -> None:
        """Refuse labels outside the network's classes. On a GPU, the loss would fail without saying why."""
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

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        if targets.ndim == 2:
            return F.cross_entropy(outputs, targets, label_smoothing=smoothing)
        total = F.cross_entropy(outputs, targets, reduction="sum", label_smoothing=smoothing)
        return total / (targets != IGNORED).sum().clamp(min=1)  # torch's own mean of no images is NaN

    def fit_probe(self, head: Head, units: nn.Module, ridge: Ridge, targets: Tensor, penalty: float | None) -> Fit:
        """Ridge regression on the grade, for an ordinal head, or else on each class's indicator."""
        if isinstance(head.link, CutPoints):
            fit = ridge.fit(targets[:, None].float(), penalty)
            return fit.scaled(fit_cut_points(head.link, fit.scores, targets[ridge.rows]))
        fit = ridge.fit(F.one_hot(targets, head.linear.out_features).float(), penalty)
        return fit.scaled(_logit_scale(fit.scores, targets[ridge.rows].numpy()))

    def summarise(self, predictor: Pooling, draws: Tensor) -> dict[str, Tensor]:
        draws = predictor.task.link(draws)
        probs, pooled = draws.exp(), predictor.pool(draws).float()
        others = probs.scatter(2, pooled.argmax(1).view(-1, 1, 1).expand(-1, draws.shape[1], 1), 0).sum(2)
        entropies = torch.special.entr(probs.mean(1)).sum(1), -(probs * draws.clamp(min=-1e3)).sum(2).mean(1)
        values = {
            "log_probs": pooled,
            "iqr": interquartile_range(others),
            "mutual_information": (entropies[0] - entropies[1]).clamp(min=0),
        }
        for onset in self.classes.onsets:
            diseased = probs[..., torch.from_numpy(self.classes.grades >= onset)].sum(2)
            values[f"onset{onset}_median"] = diseased.quantile(0.5, dim=1)
            values[f"onset{onset}_iqr"] = interquartile_range(diseased)
        return values

    def completed(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        diseased = {f"onset{onset}_one_pass": self.classes.grades >= onset for onset in self.classes.onsets}
        return values | {name: probabilities(values["one_pass"])[:, mask].sum(1) for name, mask in diseased.items()}

    @property
    def score_names(self) -> tuple[str, ...]:
        kinds = ("median", "iqr", "one_pass")
        of_onsets = (f"onset{onset}_{kind}" for onset in self.classes.onsets for kind in kinds)
        return "margin", "entropy", "doubt", "iqr", "mutual_information", *of_onsets

    def record_of(self, probs: ArrayLike, labels: ArrayLike | None = None) -> Record:
        """The record of one pass that gave `probs` `[N, C]`, for independent images named by their positions."""
        with np.errstate(divide="ignore"):
            log_probs = log_probabilities(np.log(np.asarray(probs, np.float64)))
        known = None if labels is None else np.asarray(labels)
        return Record.numbered(self, known, log_probs=log_probs, one_pass=log_probs)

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
        return pd.concat([with_shared_columns(record, first, last), probs], axis=1)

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
        writers: Writers = {
            TemperatureScaling: lambda step: {"temperature": step.temperature},
            posthoc.ConformalSets: lambda step: {"sets": attributes(step, "score", "penalty", "free", "thresholds")},
            posthoc.ScreeningRule: lambda step: {
                "screening": attributes(step, "diseased", "thresholds", "curves") | {"protocol": step.protocol or {}}
            },
        }
        columns = (
            Column("`prediction`, `confidence`", "The likeliest class, and its probability."),
            Column("`p_…`", "Each probability."),
            Column("`uncertainty`", "The score that referral goes by."),
            Column("`set`, `set_size`", "The conformal prediction set.", "sets"),
            Column("`positive`", "Whether the image reaches the operating point.", "screening"),
        )
        names, shown = self.classes.names, self.classes.shown
        onsets = {f"onset{onset}_iqr": (self.classes.grades >= onset).tolist() for onset in self.classes.onsets}
        return Export(
            "classifier", image_columns, writers, "one of these classes", columns, names, shown, settings=onsets
        )


def batch_accuracy(logits: Tensor, targets: Tensor) -> Tensor:
    """The accuracy among the images that have a label. A soft label counts as its likeliest class."""
    classes = targets.argmax(1) if targets.ndim == 2 else targets
    return (logits.argmax(1) == classes).sum() / (classes != IGNORED).sum().clamp(min=1)


def _logit_scale(scores: Tensor, labels: np.ndarray) -> float:
    """The factor from regression scores to logits.

    One imagined mistake keeps it finite where there is no real one: no number of images shows certainty.
    """
    gaps = scores - scores.amax(1, keepdim=True) - 1  # or they could pass for probabilities
    runner_up = gaps[0].topk(2).indices[1].item()
    return 1 / TemperatureScaling().fit(torch.cat([gaps, gaps[:1]]), np.r_[labels, runner_up]).temperature
