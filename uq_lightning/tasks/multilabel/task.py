"""The task of a multi-label classifier."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, log_expit
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning import posthoc
from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.link import as_table
from uq_lightning.core.metric_spec import MetricSpec
from uq_lightning.core.record import Record
from uq_lightning.core.settings import settings, storable
from uq_lightning.core.task import Pooling, Task
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.image_set import ImageSet
from uq_lightning.evaluations.by_task import SHARED_METRICS, TaskEvaluations
from uq_lightning.models.head_fitting import Fit, Ridge, fit_cut_points
from uq_lightning.models.results import with_shared_columns
from uq_lightning.nn.heads import CutPoints
from uq_lightning.posthoc.step import Step
from uq_lightning.tasks.categorical import set_columns
from uq_lightning.tasks.exporting import Column, Export, Writers, rules_of
from uq_lightning.tasks.multiclass.task import BINARY_METRICS, interquartile_range
from uq_lightning.tasks.multilabel.columns import PRESENCE, findings, patients
from uq_lightning.tasks.multilabel.each_finding import EachFinding
from uq_lightning.tasks.multilabel.evaluations import calibration, discrimination, referral, screening, sets
from uq_lightning.tasks.multilabel.exported import image_columns
from uq_lightning.tasks.multilabel.labels import FindingLabels, with_findings
from uq_lightning.tasks.multilabel.saved import saved_metrics, saved_names

MASKED = -1


@storable
@settings
class Multilabel(FindingLabels, Task):
    """Labels `[B, K]` are 1, 0, or −1 where masked. Outputs and draws are each finding's log-odds `[B, K]`.

    Its record has `[N, K]` columns: `log_odds` after any calibration, the same from `one_pass`, `probs`, `iqr`,
    `mutual_information`, and `doubted`, the findings that a referral rule leaves to a person. `uncertainty` is that of
    the image's least certain finding, and `findings` has each as a record of two classes.

    Attributes:
        names: The findings. By default, those that the data has.
        uncertain: What a label file's −1 stands for. A masked label takes no part in training, fitting or any metric.
        empty: What its empty cell stands for. It must be given if there are any.
        onsets: For a column of grades, the lowest that counts as the finding.
        separator: What joins the names in one cell, or `space`. It must be given where the column leaves a doubt.
    """

    title = "a multi-label model"
    stratum = "highest"  # a patient's rarest finding, to which the reader gives the highest stratum
    score_names = ("iqr", "mutual_information")
    columns = ("log_odds",)
    decisions = ("doubted",)
    derived: ClassVar = {
        "names": attrgetter("task.names"),
        "findings": findings,
        "probs": lambda record: expit(record.log_odds.astype(np.float64)),
        "uncertainty": lambda record: np.max([own.uncertainty for own in record.findings.values()], 0),
    }
    metrics: ClassVar = {
        "nll": MetricSpec("negative log-likelihood", False),
        **BINARY_METRICS,
        "average_precision": MetricSpec("average precision", True, main=False),
        **SHARED_METRICS,
        "set_missed": MetricSpec("findings missed by the sets", None, main=False),
        "set_size": MetricSpec("mean set size", False),
    }
    evaluations = TaskEvaluations(
        discrimination=discrimination, calibration=calibration, referral=referral, sets=sets, screening=screening
    )
    patients = staticmethod(patients)
    saved_names = staticmethod(saved_names)
    saved_metrics = staticmethod(saved_metrics)

    def read(self, source: Source) -> Catalogue:
        catalogue = source.read_cells("No Finding" if self.empty == "negative" else "")
        return with_findings(catalogue, self) if "label" in catalogue.rows else catalogue

    def bind(self, catalogue: Catalogue) -> Self:
        return replace(self, names=tuple(catalogue.classes or ()))

    def with_size(self, size: int) -> Self:
        if self.size not in (0, size):
            raise InputError(f"The network gives {size} findings, and {self.size} are named.")
        return replace(self, names=self.names or tuple(map(str, range(size))))

    @property
    def size(self) -> int:
        return len(self.names)

    def encode(self, labels: Sequence[str]) -> np.ndarray:
        """The targets `[N, K]`, from each image's marks in the order of `names`, with spaces between."""
        marks = np.array([label.split() for label in labels], dtype=np.int64)
        if self.names and marks.size and marks.shape[1] != self.size:
            raise InputError(
                f"The labels are read as {marks.shape[1]} findings, and the model has {self.size}: "
                f"{listing(self.names)}. Name the data again with data=, which reads it by these names."
            )
        return marks

    def targets(self, labels: Tensor) -> Tensor:
        labels = labels[:, None] if labels.ndim == 1 else labels
        labels = labels.float().nan_to_num(MASKED)
        if labels.ndim != 2 or not ((labels == 0) | (labels.abs() == 1)).all():
            raise InputError(
                f"Findings must be labelled [B, K] by 1 and 0, or by −1 or NaN where masked. These are "
                f"{list(labels.shape)}, and begin {labels.flatten()[:4].tolist()}."
            )
        return labels.long()

    def require_labels(self, labels: Tensor | np.ndarray, size: int) -> None:
        if labels.ndim != 2 or labels.shape[1] != size:
            raise InputError(f"The network gives {size} findings, and the labels are {list(labels.shape)}.")

    def shows_every_output(self, labels: np.ndarray) -> bool:
        return bool(((labels == 0).any(0) & (labels == 1).any(0)).all())

    def outputs(self, given: object, count: int) -> Tensor:
        if isinstance(given, Tensor) and given.shape == (count,):
            return given[:, None]
        return as_table(given, count, "log-odds [B, K]")

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        known = targets != MASKED
        wanted = targets.clamp(min=0) * (1 - smoothing) + smoothing / 2
        losses = F.binary_cross_entropy_with_logits(outputs, wanted.to(outputs.dtype), reduction="none")
        return (losses * known).sum() / known.sum().clamp(min=1)

    def curvature(self, outputs: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        diagonal = outputs.sigmoid() * (-outputs).sigmoid()
        return diagonal if targets is None else diagonal * (targets != MASKED), torch.zeros_like(outputs)

    def mean(self, draws: Tensor) -> Tensor:
        """The log-odds of each finding's mean probability."""
        return F.logsigmoid(draws).logsumexp(1) - F.logsigmoid(-draws).logsumexp(1)

    def plain(self, pooled: Tensor) -> Tensor:
        return pooled.sigmoid()

    def prepare(self, network: nn.Module, splits: Mapping[str, ImageSet]) -> None:
        names = np.array(self.names)
        for split, images in splits.items():
            if split != "test" and images.labels is not None and len(images):
                if len(unknown := names[(images.labels < 0).all(0)]):
                    raise InputError(f"Every label of {listing(unknown)} is masked in the {split} split.")
                is_constant = ~((images.labels == 0).any(0) & (images.labels == 1).any(0))
                if split == "train" and is_constant.any():
                    raise InputError(
                        f"The training split needs images with and without {listing(names[is_constant])}. Leave it out "
                        "of data.label_column or task.names, or see task.empty."
                    )

    def fit_probe(self, head: nn.Module, units: nn.Module, ridge: Ridge, targets: Tensor, penalty: float | None) -> Fit:
        """For each finding, a ridge regression on the images where it is not masked, and then a logistic link."""
        known = targets >= 0
        for number, own in enumerate(known[ridge.rows].T.numpy(), 1):
            if len(np.unique(ridge.groups[own])) < 3:
                raise InputError(
                    f"A probe needs three training patients or more for each finding, and finding {number} is masked "
                    "for nearly all. Leave it out of data.label_column or task.names, or see task.empty and "
                    "task.uncertain."
                )
        fit = ridge.fit_each(targets, known, penalty)
        links = []
        for scores, own in zip(fit.scores.T, targets[ridge.rows].T, strict=True):
            cut = CutPoints(2)
            links.append((fit_cut_points(cut, scores[own >= 0, None], own[own >= 0]), -cut.spacing.item()))
        return fit.scaled(*torch.tensor(links).T)

    def summarise(self, predictor: Pooling, draws: Tensor) -> dict[str, Tensor]:
        def entropy(log_odds: Tensor) -> Tensor:
            return torch.special.entr(log_odds.sigmoid()) + torch.special.entr((-log_odds).sigmoid())

        pooled = predictor.pool(draws)
        # Of the less likely of absent and present, whose probability does not round to 1.
        doubts = torch.where(pooled[:, None] > 0, -draws, draws).sigmoid()
        return {
            "log_odds": pooled.float(),
            "iqr": interquartile_range(doubts),
            "mutual_information": (entropy(predictor.task.mean(draws)) - entropy(draws).mean(1)).clamp(min=0),
        }

    def adapted(self, steps: Iterable[Step]) -> tuple[Step, ...]:
        return tuple(EachFinding(step) if step.for_each_finding else step for step in steps)

    def validation_metrics(self, record: Record) -> dict[str, float]:
        labels = record.known_labels
        signed = np.where(labels == 1, record.log_odds, -record.log_odds)[labels >= 0].astype(np.float64)
        return {"nll": float(-log_expit(signed).mean())} if len(signed) else {}

    def table(self, record: Record) -> pd.DataFrame:
        last = {} if record.sets is None else set_columns(np.array(self.names, object), record.sets)
        for number, (name, own) in enumerate(record.findings.items()):
            if record.labels is not None:
                labels = pd.Series(record.labels[:, number], dtype="Int64")
                last[f"label_{name}"] = labels.mask(labels < 0)
            last[f"p_{name}"] = record.probs[:, number]
            if record.screening is not None:
                last[f"positive_{name}"] = record.screening[name]["positive"].astype("Int64")
            if record.doubted is not None:
                last[f"refer_{name}"] = pd.Series(own.refer).astype("Int64")
        return with_shared_columns(record, {"uncertainty": record.uncertainty}, last)

    def scores(self, record: Record) -> dict[str, np.ndarray]:
        return {f"uncertainty_{name}": own.uncertainty for name, own in record.findings.items()} | record.scores

    def uncertainties(self, record: Record) -> dict[str, np.ndarray]:
        return {record.ranked_by: record.uncertainty}

    def export(self) -> Export:
        of_one = PRESENCE.export().writers
        writers: Writers = {
            EachFinding: lambda step: {
                "findings": {name: rules_of([own], of_one) for name, own in step.copies.items()}
            },
            posthoc.FindingSets: lambda step: {"least_log_odds": step.threshold},
        }
        columns = (
            Column("`p_…`", "Each probability."),
            Column("`uncertainty`", "The score that referral goes by."),
            Column("`set`, `set_size`", "The conformal prediction set.", "least_log_odds"),
            Column("`positive_…`", "Whether the image reaches the operating point.", "screening"),
        )
        gives = "a probability for each of these findings"
        note = "A row that names no finding is the mean over the findings, but for the sets and the images referred."
        return Export("multilabel", image_columns, writers, gives, columns, self.names, scopes=self.names, note=note)
