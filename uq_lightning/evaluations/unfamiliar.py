"""Out-of-distribution detection: how well each score tells unfamiliar images from the test images."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import field, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, Subset

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.record import Record, score_names
from uq_lightning.core.settings import Count, settings
from uq_lightning.data.as_given import AsGiven
from uq_lightning.data.folders import Unlabelled
from uq_lightning.data.image_set import Batch, ImageSet, fingerprint, sampled
from uq_lightning.data.preprocessing import Preprocessing, Resize
from uq_lightning.data.task_labels import HasClasses
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.curves import DIAGONAL, SCORE_NAMES, roc_series
from uq_lightning.evaluations.detection import Detection
from uq_lightning.evaluations.section import Headline, Lines, Metric, ReportSection
from uq_lightning.metrics.detectors import BASELINES
from uq_lightning.metrics.discrimination import area_under_roc, average_precision, false_positive_rate
from uq_lightning.metrics.influence import OF_A_RANKING
from uq_lightning.metrics.intervals import (
    difference_interval,
    false_positive_rates,
    percentile_interval,
    ranking_interval,
)
from uq_lightning.models.abilities import HasDensity
from uq_lightning.models.given_data import GivenData, normalisation_of
from uq_lightning.models.model import Model

_TITLES = {"auroc": "AUROC", "aupr": "AUPR", "fpr95": "FPR at 95% TPR"}
_AREAS = {"auroc": OF_A_RANKING[area_under_roc], "aupr": OF_A_RANKING[average_precision]}

Scores = dict[str, np.ndarray]
Measured = tuple[dict[str, Metric], Callable[[str, str], Metric]]  # of each score, and what gives a paired difference


@settings
class Unfamiliar:
    """Scores the test images against each set of out-of-distribution `images`, which are the positives.

    The scores are the model's own uncertainties, and the baselines `msp`, `max_logit`, `energy`, `mahalanobis` and
    `knn`, which all come from one pass. Keys are `unfamiliar/<set>/<score>/auroc`, `aupr` and `fpr95`, and the same
    with `_difference` for that less the best baseline's. A set without a name has no part in its keys.

    Attributes:
        images: A folder or a Dataset, or a dict of them by name. A Dataset gives its images as the test data does. For
            a network that came without a preprocessing, a folder's images are resized whole to the test images' size.
        max_images: Use a fixed random sample of this size from each set, and from the test images.
        reference: The training images, likewise, from which the last two baselines measure. By default a model's own.
        scores: By name, your own functions from a batch of images, as your network takes them, to a score for each. It
            must be higher for an unfamiliar one, as those of pytorch-ood's detectors are.
        max_reference: The most training images to use.
        neighbours: The k of `knn`; by default a thousandth of the training images.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        train, data = (torch.utils.data.TensorDataset(torch.rand(12, 3, 8, 8), torch.arange(12) % 3) for _ in "ab")
        dark = torch.utils.data.TensorDataset(0.2 * torch.rand(9, 3, 8, 8))
        darkness = {"darkness": lambda images: -images.mean((1, 2, 3))}
        evaluation = uq.evaluations.Unfamiliar({"dark": dark}, reference=train, scores=darkness)
        assert uq.evaluate(network, data, evaluations=[evaluation])["test/unfamiliar/dark/darkness/auroc"] == 1
        ```
    """

    images: Any
    max_images: Count | None = None
    reference: Any = None
    scores: dict[str, Callable[..., Any]] = field(default_factory=dict)
    max_reference: Count | None = 10_000
    neighbours: Count | None = None

    def __post_init__(self) -> None:
        if not self._sets or any("/" in name for name in (*self._sets, *self.scores)):
            raise InputError("Unfamiliar needs a set of images, and no name of a set or a score may hold a slash.")
        if taken := [name for name in self.scores if name in (*BASELINES, *SCORE_NAMES)]:
            raise InputError(f"There is a score called {listing(taken)} already. Give yours another name.")

    def __repr__(self) -> str:
        return f"Unfamiliar({list(self._sets)})"

    @property
    def _sets(self) -> dict[str, Any]:
        given = self.images if isinstance(self.images, Mapping) else {"": self.images}
        return {str(name): each for name, each in given.items()}

    @property
    def reads_files(self) -> bool:
        return any(map(_is_folder, (*self._sets.values(), self.reference)))

    @property
    def prefixes(self) -> list[str]:
        """The prefixes of its metrics' keys, which no other Evaluation of a run may share."""
        return [f"unfamiliar/{name}/" if name else "unfamiliar/" for name in self._sets]

    def check(self, model: Model, images: ImageSet | None = None) -> None:
        """Refuse bad settings. Before training it also reads the folders, so that a broken image is found early."""
        if self.reference is not None and not model.has_draws:
            raise InputError(f"The reference is for distances between features, and {model.task.title} has none.")
        for folder in filter(_is_folder, (*self._sets.values(), self.reference)):
            catalogue = Unlabelled(Path(str(folder))).read()
            if images is not None:
                ImageSet.of(catalogue, model.preprocessing, None).sample(self.max_images).survey()

    def __call__(self, context: EvaluationContext) -> ReportSection:
        section, model, own = ReportSection("Unfamiliar images"), context.model, context.images.sample(self.max_images)
        detection = Detection(context, self.scores)
        if (reference := self._reference(context)) is not None:
            untested = _without_test_images(reference, replace(context, images=own))
            if copies := len(reference) - len(untested):
                section.notes.append(f"Left out of the reference, since they are among the test images: {copies:,}.")
            detection = detection.with_reference(untested, self.neighbours)
        elif model.has_draws:
            section.notes.append(
                "Mahalanobis and nearest neighbours need features, and the training images as `reference`."
            )
        familiar, ours = detection.score(own)
        for (name, given), prefix in zip(self._sets.items(), self.prefixes, strict=True):
            others, theirs = detection.score(_read(given, context, self.max_images, labelled=False))
            others = replace(others, groups=others.groups + familiar.groups.max() + 1)
            # As one input, or a step that looks at the whole input would give away which set an image is from.
            record = model.apply_steps(Record.joined([familiar, others]))
            scores = _scores_in(record) | {key: np.r_[ours[key], theirs[key]] for key in ours}
            is_unfamiliar = np.arange(len(record)) >= len(familiar)
            ranked = scores, is_unfamiliar, record.groups, context.resamples
            by_key = {key: _area_metrics(key, *ranked) for key in _AREAS} | {"fpr95": _false_positive_metrics(*ranked)}
            _add_metrics(section, prefix, name, by_key, compares=bool(context.resamples))
            _add_overview(section, prefix, name, scores, is_unfamiliar)
        section.notes.append(
            "FPR is the share of test images flagged by the threshold that catches 95% of the unfamiliar ones. A "
            "difference is paired, and is from the baseline that does best on these very images, which favours that."
        )
        return section

    def _reference(self, context: EvaluationContext) -> ImageSet | None:
        model = context.model
        if self.reference is not None:
            return _read(self.reference, context, self.max_reference, labelled=isinstance(model.task, HasClasses))
        if model.provenance.source and model.has_features:
            with suppress(InputError):
                catalogue = model.provenance.catalogue(model.task)
                images = ImageSet.of(catalogue, model.preprocessing, model.task if model.classes else None)
                return images.subset(catalogue.rows["split"].to_numpy() == "train").sample(self.max_reference)
        return None


def _without_test_images(reference: ImageSet, context: EvaluationContext) -> ImageSet:
    """The reference without copies of test images, which would be at no distance from it."""

    def prints(batch: Batch) -> dict[str, Tensor]:
        return {"prints": torch.tensor([fingerprint(image) for image in batch.images.cpu().numpy()])}

    tested, known = (each.collect(prints, "")["prints"] for each in (context, replace(context, images=reference)))
    if (are_tested := np.isin(known, tested)).all():
        raise InputError("The reference of Unfamiliar holds only test images. Give it the training images.")
    return reference.subset(~are_tested)


def _is_folder(given: object) -> bool:
    return isinstance(given, str | os.PathLike | int)  # a folder called 2024 arrives as a number


def _read(given: Any, context: EvaluationContext, most: int | None, *, labelled: bool) -> ImageSet:
    model, shape = context.model, context.images.shape
    preprocessing: Preprocessing = model.preprocessing
    if isinstance(preprocessing, AsGiven) and len(shape) == 3:
        preprocessing = Resize((shape[1], shape[2]), shape[0])  # type: ignore[arg-type]
    if _is_folder(given):
        return ImageSet.of(Unlabelled(Path(str(given))).read(), preprocessing, None).sample(most)
    if most and isinstance(given, Dataset) and not isinstance(given, IterableDataset):
        given = Subset(given, sampled(len(given), most).tolist())  # type: ignore[arg-type]
    data = GivenData(given, model.task, normalisation_of(model), preprocessing, labelled=labelled)
    images = data.image_set().sample(most)
    if images.shape != shape:
        raise InputError(f"The test images are {list(shape)}, and those of Unfamiliar are {list(images.shape)}.")
    return images


@runtime_checkable
class HasUncertainties(Protocol):
    """A task with other scores than its `uncertainty` that should be high for an out-of-distribution image."""

    def uncertainties(self, record: Record) -> dict[str, np.ndarray]: ...


def _scores_in(record: Record) -> Scores:
    """A record's out-of-distribution scores: the feature distance, the uncertainties, and any that a user adds."""
    theirs = {*score_names(record.task), "draws", "radius"}
    further = {name: each for name, each in record.scores.items() if name not in theirs and each.dtype.kind == "f"}
    first = {"distance": further["distance"]} if "distance" in further else {}
    own = record.task.uncertainties(record) if isinstance(record.task, HasUncertainties) else None
    # A flow's further scores are about its solver, and say nothing of an image's familiarity.
    further = {} if isinstance(record.task, HasDensity) else further
    return first | (own or {"uncertainty": record.uncertainty}) | further


def _add_metrics(section: ReportSection, prefix: str, name: str, by_key: dict[str, Measured], compares: bool) -> None:
    for key, (metrics, difference) in by_key.items():
        title, sign, baselines = _TITLES[key], -1 if key == "fpr95" else 1, metrics.keys() & BASELINES.keys()
        best = max(baselines, key=lambda each: (sign * (metrics[each].value or 0), each), default=None)
        for score, metric in metrics.items():
            section.add(f"{prefix}{score}/{key}", metric, _title(score), title, name or "Score")
            if best and compares:
                table = f"{name or 'Score'}, less the best baseline"
                section.add(f"{prefix}{score}/{key}_difference", difference(score, best), _title(score), title, table)


def _area_metrics(key: str, scores: Scores, positive: np.ndarray, groups: np.ndarray, resamples: int) -> Measured:
    linear = {name: _AREAS[key](values, positive) for name, values in scores.items()}

    def difference(first: str, second: str) -> Metric:
        gap = linear[first] - linear[second]
        return Metric(gap.value, None if first == second else difference_interval(gap, groups), format="+.3f")

    intervals = {name: ranking_interval(each, groups) for name, each in linear.items() if resamples}
    return {name: Metric(each.value, intervals.get(name)) for name, each in linear.items()}, difference


def _false_positive_metrics(scores: Scores, positive: np.ndarray, groups: np.ndarray, resamples: int) -> Measured:
    rates = {name: false_positive_rate(values, positive) for name, values in scores.items()}
    table = false_positive_rates(np.stack(list(scores.values())), positive, groups, resamples)
    resampled = dict(zip(scores, table, strict=True))

    def difference(first: str, second: str) -> Metric:
        interval = percentile_interval(resampled[first] - resampled[second], resamples)
        return Metric(rates[first] - rates[second], interval, format="+.3f")

    return {name: Metric(rates[name], percentile_interval(resampled[name], resamples)) for name in rates}, difference


def _add_overview(section: ReportSection, prefix: str, name: str, scores: Scores, positive: np.ndarray) -> None:
    called, first = f"unfamiliar images{f' of {name}' * bool(name)}", next(iter(scores))
    section.notes.append(
        f"{positive.sum():,} {called} are the positives, beside {(~positive).sum():,} test images. By chance, AUROC is "
        f"0.5 and AUPR {positive.mean():.2f}."
    )
    section.headlines.append(Headline(f"AUROC for {called}", section[f"{prefix}{first}/auroc"], f"By {_title(first)}."))
    curves = [DIAGONAL]
    for colour, (score, values) in enumerate(scores.items()):
        curves += roc_series(_title(score), values, positive, colour, dashed=False)
    section.charts[prefix.strip("/").replace("/", "_")] = Lines(
        f"Finding {called}", "Nearer the top left is better.", "Test images flagged", "Unfamiliar ones flagged", curves
    )


def _title(score: str) -> str:
    return (SCORE_NAMES | BASELINES).get(score, score)
