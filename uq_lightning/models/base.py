"""What every kind of model has."""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Self, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.runtime import device_of
from uq_lightning.data.as_given import AsGiven
from uq_lightning.data.blank import is_blank
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.classes import Classes
from uq_lightning.data.gathering import LARGEST_BATCH, Values, collect
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.data.splits import Splitting
from uq_lightning.models.inference import Inference
from uq_lightning.models.inputs import Images, image_set
from uq_lightning.posthoc.step import Record, Step

_CALLED = {
    "classifier": "a classifier.",
    "flow": "a flow.",
    "multilabel": "a multi-label model. task=multilabel chooses the steps that suit one.",
    "regression": "a regressor. task=regression chooses the steps that suit one.",
}


@dataclass(frozen=True)
class Provenance:
    """Where a model came from, so that a later evaluation can find its test split and avoid the other ones.

    Only `evaluations`, `foreign` and `count` are in `model.pt`. The rest is private, and stays in the run's folder.

    Attributes:
        test_digest: A hash of the test split's ids.
        evaluations: The descriptions of those that it was tested with, by name, which `uq-eval` repeats.
        trained: The fingerprints of the images that trained or selected the weights.
        seen: Those, and the fingerprints of the images that post-hoc steps were fitted on.
        foreign: Whether the weights learnt their task elsewhere, from images that are not known.
        count: How many images trained or selected the weights; a lower bound if it went on from a lone `model.pt`.
        is_whole: False if a `model.pt` has left its run's folder, so that `trained` and `seen` lack its images.
    """

    source: Source | None = None
    splitting: Splitting | None = None
    test_digest: str = ""
    evaluations: dict[str, Any] = field(default_factory=dict)
    trained: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    seen: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    foreign: bool = False
    count: int = 0
    is_whole: bool = True

    def catalogue(self) -> Catalogue:
        """The model's own data, with each row's split as it was in training."""
        if self.source is None or self.splitting is None:
            cause = "" if self.is_whole else ": that is in the provenance.pt of its run's folder, and not in model.pt"
            raise InputError(f"This model does not know where its data is{cause}. Add data=table or data=folder.")
        try:
            catalogue = self.source.read()
        except InputError as error:
            raise InputError(
                f"The model's own data cannot be read. If it has moved, name it with data=. {error}"
            ) from error
        own = self._with_splits(catalogue)
        if own is None:
            raise InputError(
                "The model's own data has changed since training, so its test split cannot be found again. "
                "Name the images to use with data=; the run's predictions.csv lists the old test images."
            )
        if "test" not in own.rows["split"].to_numpy():
            raise InputError(
                "This model was cross-validated, and has learnt from all of its own images. Name others with data=. "
                "For another rule on the same patients, run its command again with that rule and another output_dir."
            )
        return own

    def found_again(self, catalogue: Catalogue) -> Catalogue | None:
        """If this is the model's own data, wherever it lies, its catalogue with the splits of training."""
        if self.test_digest == digest(np.empty(0)):
            return None
        with suppress(InputError):
            if own := self._with_splits(catalogue):
                return replace(own, notes=["This is the model's own data, in the splits that it had.", *own.notes])
        return None

    def _with_splits(self, catalogue: Catalogue) -> Catalogue | None:
        if self.splitting is None:
            return None
        splits, notes = self.splitting.assign(catalogue.rows)
        if digest(np.sort(catalogue.rows["id"].to_numpy()[splits == "test"])) != self.test_digest:
            return None
        kept = splits != "unused"
        return replace(catalogue, rows=catalogue.rows.assign(split=splits)[kept], notes=catalogue.notes + notes)


def digest(*columns: np.ndarray | None) -> str:
    return hashlib.sha256(
        ascii([None if column is None else column.tolist() for column in columns]).encode()
    ).hexdigest()


class Model(nn.Module, ABC, Generic[Record]):
    """A network, the preprocessing of its images, and the post-hoc steps that act on its record of predictions.

    Attributes:
        grouping: How training told which images are one patient's.
    """

    kind: ClassVar[str]
    classes: Classes | None = None

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.network, self.preprocessing = network, preprocessing
        self.posthoc: tuple[Step[Record], ...] = ()
        self.provenance = Provenance()
        self.grouping: dict[str, str | bool] = {}

    @abstractmethod
    def measure(self, batch: Batch) -> dict[str, Tensor]:
        """The per-image values of one batch."""

    @abstractmethod
    def record(self, values: Values, images: ImageSet) -> Record:
        """The record of the gathered values, before any post-hoc step."""

    @abstractmethod
    def table(self, record: Record) -> pd.DataFrame:
        """The rows of `predictions.csv`."""

    def scores(self, record: Record) -> dict[str, np.ndarray]:
        """Further per-image values, for `scores.csv`."""
        return {}

    @abstractmethod
    def uncertainties(self, record: Record) -> dict[str, np.ndarray]:
        """Every score that should be high for an image that the model does not know."""

    @property
    def labelling(self) -> Any:
        """What `encode`s the text of its labels: its classes or its task. None if it reads none."""
        return None

    def adapted(self, steps: Iterable[Step[Any]]) -> tuple[Step[Any], ...]:
        """The post-hoc steps in the form in which this kind of model fits them."""
        return tuple(steps)

    def before_learning(self, splits: Mapping[str, ImageSet]) -> None:
        """Refuse labels that it could not learn from, and take from them what training needs."""

    @property
    def members(self) -> list[nn.Module]:
        """The networks whose weights a model file holds: several for an ensemble."""
        return [self.network]

    @property
    def images_at_once(self) -> int:
        return LARGEST_BATCH

    def require_inference(self, inference: Inference, steps: Iterable[Step[Record]]) -> None:
        """Refuse settings that this model could not predict with, once it has these post-hoc steps."""
        if inference != Inference():
            raise InputError(f"The inference settings are for classifiers. A {self.kind} runs in float32, as it is.")

    def accelerated(self, inference: Inference = Inference()) -> Self:  # noqa: B008 - frozen
        """The same model for faster prediction, with its weights and on its device as they are now."""
        self.require_inference(inference, self.posthoc)
        return self

    def prepare(self, train: ImageSet) -> None:
        """Take from the training split what prediction needs of it."""

    @abstractmethod
    def parts(self) -> dict[str, Any]:
        """What a model file needs of this kind besides weights, preprocessing and steps, as plain containers."""

    @classmethod
    @abstractmethod
    def from_parts(cls, parts: dict[str, Any], preprocessing: Preprocessing) -> Self: ...

    def require_suitable(self, parts: Iterable[object]) -> None:
        """Refuse Evaluations and post-hoc steps that are for another `kind` of model, or that refuse this one.

        A part's `check` is given the images' shape, and its `check_model` the model. One that names no kind is
        a classifier's, and one whose kind is None suits any.
        """
        for part in parts:
            kind = getattr(part, "kind", "classifier") or self.kind
            if self.kind not in ((kind,) if isinstance(kind, str) else kind):
                raise InputError(f"{type(part).__name__} cannot be used with {_CALLED[self.kind]}")
            if self.preprocessing.shape and (check := getattr(part, "check", None)):
                check(self.preprocessing.shape)
            if check := getattr(part, "check_model", None):
                check(self)

    def suited_to(self, images: ImageSet, values: Values | None, *, shared: bool) -> Self:
        """The model with whatever it could not know before it saw these images, and its `values` if it has run."""
        return self

    def bare(self) -> Self:
        """The same network, not a copy, without post-hoc steps."""
        other = copy.copy(self)
        other.posthoc = ()
        return other

    def predict(self, images: Images, *, shared: bool = False) -> Record:
        """Predict images, and apply the post-hoc steps.

        A folder, a file, a PIL image, and a list of files or PIL images get the model's stored preprocessing. **A
        tensor skips it**: it must hold images `[N, channels, H, W]` in [0, 1] that are preprocessed already.

        With `shared`, every process of a distributed job must call it, and they divide the work.
        """
        return self.revised(self.unrevised(image_set(images, self.preprocessing, self.grouping), shared=shared))

    def unrevised(self, images: ImageSet, *, shared: bool = False, title: str = "Predicting") -> Record:
        """The record before any post-hoc step."""

        def measure(batch: Batch) -> dict[str, Tensor]:
            return self.measure(batch) | {"blank": torch.from_numpy(is_blank(batch.images))}

        values = collect(measure, images, device_of(self), title, shared=shared, most=self.images_at_once)
        blank = values.pop("blank")
        record = self.record(values, images.subset(values["index"]))
        # A user's own tensors may be on any scale.
        return record if isinstance(self.preprocessing, AsGiven) else replace(record, blank=blank)

    def revised(self, record: Record, steps: Iterable[Step[Record]] | None = None) -> Record:
        """A record as the post-hoc steps leave it, or only these of them. Blank and unfamiliar images are referred."""
        for step in self.posthoc if steps is None else steps:
            record = step.revise(record)
        if (unfamiliar := getattr(record, "unfamiliar", None)) is not None:
            record = _also_referring(record, unfamiliar)
        if record.blank is None or not record.blank.any():
            return record
        warning = (
            f"{record.blank.sum():,} images are blank or nearly black, and are referred whatever is predicted: "
            f"{listing(record.ids[record.blank], 4)}. A model for 12 bits in files of 16 needs preprocessing.bits=12."
        )
        return replace(_also_referring(record, record.blank), warnings=(*record.warnings, warning))

    def refit(self, steps: tuple[Step[Record], ...], splits: Mapping[str, ImageSet]) -> None:
        """Replace the post-hoc steps, fitting each on its split as the earlier steps leave it."""
        self.posthoc = self.adapted(steps)
        names = sorted({step.split for step in steps})
        self.fit_steps({name: self.unrevised(splits[name], shared=True) for name in names}, splits)

    def fit_steps(self, records: Mapping[str, Record], splits: Mapping[str, ImageSet]) -> None:
        """As `refit`, for the steps that the model has, given the splits' `unrevised` records."""
        for number, step in enumerate(self.posthoc):
            step.precede(self.posthoc[number + 1 :])
            altered = [self.unrevised(images, shared=True) for images in step.altered(splits[step.split])]
            given = [_without_blanks(record, records[step.split].blank) for record in (records[step.split], *altered)]
            step.learn(*(self.revised(record, self.posthoc[:number]) for record in given))

    def rehearse(self, train: ImageSet, inference: Inference, steps: Iterable[Step[Record]]) -> None:
        """Try before training, and cheaply, what `prepare`, `accelerated` and the steps will need afterwards."""


def _without_blanks(record: Record, blank: np.ndarray | None) -> Record:
    """A blank picture is referred in any case, and one alone could move a fitted threshold far."""
    if blank is not None and not blank.all():
        record = cast(Record, record.select(~blank))
    return replace(record, blank=None)


def _also_referring(record: Record, images: np.ndarray) -> Record:
    return replace(record, refer=images if record.refer is None else record.refer | images)
