"""The Task protocol: all that differs between classes, findings, numbers, masks and densities, as `tasks/` has them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.metric_spec import PER_IMAGE, MetricSpec

if TYPE_CHECKING:
    from uq_lightning.core.record import Record
    from uq_lightning.core.staging import Staging
    from uq_lightning.data.catalogue import Catalogue, Source
    from uq_lightning.data.classes import Classes
    from uq_lightning.data.folds import Stratum
    from uq_lightning.data.image_set import Batch, ImageSet
    from uq_lightning.evaluations.findings import Findings
    from uq_lightning.evaluations.saved import SavedMetrics
    from uq_lightning.evaluations.trial import Trial
    from uq_lightning.models.head_fitting import Fit, Ridge
    from uq_lightning.models.model import Model
    from uq_lightning.posthoc.step import Step
    from uq_lightning.predictors.base import Predictor
    from uq_lightning.report.runs import Run
    from uq_lightning.tasks.exporting import Export


class Task(ABC):
    """Owns the labels, the loss, how draws pool, the summary of each image, and how that is shown and measured.

    A task must give `size`, `encode`, `loss` and `summarise`, and name its `columns`. All else has a default that suits
    a few numbers for each image. A network says which task it has by its attribute `task`.

    Attributes:
        title: What a message calls a model of this task.
        advice: What it adds to the refusal of a post-hoc step or an Evaluation.
        is_supervised: Whether it learns from labels, and its network gives outputs from which any predictor can draw.
        is_dense: Whether labels `[B, H, W]` and outputs `[B, C, h, w]` are maps of the image, and move when it does.
        has_rankings: Whether a predictor's `uncertainty` chooses between several scores.
        derived_scores: Those of `derived` that are high where a prediction is uncertain, and so may be chosen.
        columns: Those of its record that `summarise` gives. A step or an Evaluation suits it by the ones that it reads.
        decisions: Further columns that only a post-hoc step writes.
        derived: Columns that are worked out from the others. One of these or of `columns` should be `uncertainty`.
        metrics: By their keys in `metrics.json`, less the split.
        evaluations: Its answers to the questions that `uq.evaluations` asks of every task, such as `calibration`.
        exported: Its name in the `model.json` of an export.
    """

    title: ClassVar[str] = "a model of this task"
    advice: ClassVar[str] = ""
    is_supervised: ClassVar[bool] = True
    is_dense: ClassVar[bool] = False
    has_rankings: ClassVar[bool] = False
    derived_scores: ClassVar[tuple[str, ...]] = ()
    columns: ClassVar[tuple[str, ...]]
    decisions: ClassVar[tuple[str, ...]] = ()
    derived: ClassVar[Mapping[str, Callable[["Record"], Any]]] = {}
    metrics: ClassVar[Mapping[str, MetricSpec]] = {}
    evaluations: ClassVar[Mapping[str, Callable[["Trial", Any], "Findings"]]] = {}
    exported: ClassVar[str | None] = None

    def gives(self, column: str) -> bool:
        return column in (*self.columns, *self.derived)

    # Labels

    def read(self, source: "Source") -> "Catalogue":
        """The source's images, with each `label` as the text that `encode` takes."""
        return source.read_cells()

    def bind(self, catalogue: "Catalogue") -> Self:
        """The task of a new model, with whatever it takes from the training data, such as the classes' names."""
        return self

    def with_classes(self, classes: "Classes") -> Self:
        raise InputError(f"Classes have no meaning for {self.title}. Leave out classes.* and model.weights.")

    def with_size(self, size: int) -> Self:
        """The task of a user's own network, once it is known to have so many outputs."""
        return self

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of the network's outputs; 0 until a user's own has run."""

    @property
    def stratum(self) -> "Stratum":
        """Which of a patient's labels the splits keep in proportion."""
        return "rarest"

    @abstractmethod
    def encode(self, labels: Sequence[str]) -> np.ndarray | None:
        """From the text of each image's label to its target."""

    def targets(self, labels: Tensor) -> Tensor:
        """A batch's labels, from any of the forms in which data sets give them to the one that `loss` takes."""
        return labels

    def training_targets(self, labels: Tensor) -> Tensor:
        """As `targets`, in any further form that `loss` takes and no metric does."""
        return self.targets(labels)

    def is_labelled(self, labels: np.ndarray) -> np.ndarray:
        """Which images take part in the metrics."""
        return np.ones(len(labels), bool)

    def kept(self, labels: Tensor) -> Tensor:
        """What a record holds of a batch's targets."""
        return labels

    def require_labels(self, labels: Tensor | np.ndarray, size: int) -> None:  # noqa: B027 - most take any
        """Refuse targets that do not suit a network with `size` outputs."""

    def shows_every_output(self, labels: np.ndarray) -> bool:
        """Whether a head could be fitted on these labels and lose none of its classes or findings."""
        return bool(np.ptp(labels))

    # The network and its training

    def build(self, architecture: Any, shape: tuple[int, ...], *, fetch: bool) -> nn.Module:
        """A new network for this task."""
        network = architecture.build(self.size, shape, fetch=fetch)
        network.task = self
        return network

    def check(self, model: "Model", parts: Sequence[object]) -> None:  # noqa: B027 - most take any
        """Refuse a preprocessing or a predictor, or any of these steps and Evaluations, that has no meaning for it."""

    def prepare(self, network: nn.Module, splits: Mapping[str, "ImageSet"]) -> None:  # noqa: B027 - most need nothing
        """Before training, refuse labels that cannot be learnt from, and give the network what it needs of them."""

    def outputs(self, given: object, count: int) -> Tensor:
        """What a network gave for `count` images, in the one form that `loss` and `link` take. Others are refused."""
        return as_table(given, count, f"[B, {self.size}]", self.size)

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """The batch's mean loss."""

    def batch_metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """What training logs beside the loss."""
        return {}

    def curvature(self, outputs: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        """d and v `[B, C]`, where diag(d) − v vᵀ is each image's Fisher information about its outputs."""
        raise InputError(f"The Laplace approximation needs a curvature, which {self.title} does not give.")

    def fit_probe(
        self, head: nn.Module, units: nn.Module, ridge: "Ridge", targets: Tensor, penalty: float | None
    ) -> "Fit":
        """A linear `head` on frozen features, in closed form. `units` is the layer that follows it."""
        raise InputError(f"model=probe has no closed form for {self.title}. Leave it out, to train a whole network.")

    # Prediction

    def link(self, outputs: Tensor) -> Tensor:
        """One draw from one pass's outputs, along the last axis, and in single precision at least."""
        return outputs.float() if outputs.element_size() < 4 else outputs

    def mean(self, draws: Tensor) -> Tensor:
        """`[B, S, …]` to `[B, …]`."""
        return draws.mean(1)

    def median(self, draws: Tensor) -> Tensor:
        """`[B, S, …]` to `[B, …]`, in a way that a few wild draws cannot move."""
        return self.mean(middle_pair(draws))

    def plain(self, pooled: Tensor) -> Tensor:
        """Pooled draws as a person reads them: probabilities, or a mean and a variance."""
        return pooled

    def at_input_size(self, pooled: Tensor, images: Tensor) -> Tensor:
        """Pooled draws in the form that calling a model gives."""
        return pooled

    @abstractmethod
    def summarise(self, predictor: "Predictor", draws: Tensor) -> dict[str, Tensor]:
        """The columns of the record, from a batch's draws `[B, S, …]`, which are on the CPU in double precision."""

    def record_columns(self, predictor: "Predictor", draws: Tensor) -> dict[str, Tensor]:
        """The summary of a batch's draws, with their number and the predictor's own scores."""
        draws = draws.cpu().double()  # in single precision, a sure image's probability rounds to 1 and its spread to 0
        count = {"draws": torch.full((len(draws),), draws.shape[1])}
        return count | self.summarise(predictor, draws) | predictor.scores(draws)

    def drawn(self, model: "Model", predictor: "Predictor", images: Tensor) -> dict[str, Tensor]:
        """Draw for these images, and summarise the draws."""
        return self.record_columns(predictor, predictor(images))

    def measure(self, model: "Model", batch: "Batch", outputs: Tensor | None = None) -> dict[str, Tensor]:
        """The columns of one batch. `outputs` are the network's own for it, if it has run already."""
        return model.measure_by_predictor(batch, outputs)

    def measure_in(
        self, model: "Model", batch: "Batch", source: "ImageSet", files: "Staging | None"
    ) -> dict[str, Tensor]:
        """As `measure`, for a batch of a `source` that knows more of its images. It writes into its `folders`."""
        return model.measure(batch)

    def folders(self, steps: Iterable["Step"]) -> tuple[str, ...]:
        """Those in which each predicted image gets a PNG file, under these post-hoc steps."""
        return ()

    def completed(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The record's columns, from those that were gathered."""
        return values

    def sample(self, network: nn.Module, count: int, temperature: float, seed: int, start: int) -> Tensor:
        raise InputError(f"Only a flow can be sampled, and this is {self.title}.")

    # Post-hoc steps

    @property
    def score_names(self) -> tuple[str, ...]:
        """The further `scores` that `summarise` gives, which a step may read."""
        return ()

    def adapted(self, steps: Iterable["Step"]) -> tuple["Step", ...]:
        """The steps in the form in which a model of this task fits them."""
        return tuple(steps)

    def written(self, record: "Record", step: "Step", result: np.ndarray) -> "Record":
        """The record with what a step's `apply` gave."""
        return record.updated(**{step.writes: result})

    # Results

    def validation_metrics(self, record: "Record") -> dict[str, float]:
        """The few that every validation logs, from a labelled record."""
        return {key: float(spec.per_image(record).mean()) for key, spec in self.metrics.items() if spec.per_image}

    def table(self, record: "Record") -> pd.DataFrame:
        """The rows of `predictions.csv`."""
        own = {name: getattr(record, name) for name in (*self.columns, "uncertainty")}
        return self._table(record, {"label": record.labels} | own)

    def scores(self, record: "Record") -> dict[str, np.ndarray]:
        """Further per-image values, for `scores.csv`. By those of the metrics, `uq-compare` pairs any task's runs."""
        specs = {} if record.labels is None else self.metrics
        per_image = {key: spec.per_image(record) for key, spec in specs.items() if spec.per_image}
        return record.scores | {PER_IMAGE + key: np.asarray(values, float) for key, values in per_image.items()}

    def uncertainties(self, record: "Record") -> dict[str, np.ndarray]:
        """Every score that should be high for an out-of-distribution image."""
        return {"uncertainty": record.uncertainty}

    def patients(self, record: "Record") -> pd.DataFrame:
        """The rows of `patients.csv`."""
        raise InputError(f"There is no screening rule for {self.title}.")

    def export(self) -> "Export":
        """How `uq-export` decides without PyTorch."""
        raise InputError(f"{self.title.capitalize()} cannot be exported: its task has no rules without PyTorch.")

    @staticmethod
    def saved_names(run: "Run") -> tuple[str, ...] | None:
        """The names of the outputs in a folder of results, or None if it is not one of this task."""
        return None

    @staticmethod
    def saved_metrics(run: "Run") -> "SavedMetrics":
        """The metrics that `uq-compare` pairs, from a folder that `saved_names` has recognised."""
        return iter(())

    @staticmethod
    def _table(record: "Record", first: dict[str, Any], last: dict[str, Any] | None = None) -> pd.DataFrame:
        """The task's own columns around those that every table has. One that is None is left out."""
        refer = 0 if record.refer is None else record.refer.astype(int)
        shared = {"refer": refer, "reason": record.reasons, "patient": record.patient_names}
        columns = {"id": record.ids} | first | shared | (last or {})
        return pd.DataFrame({name: each for name, each in columns.items() if each is not None})


@cache
def default_task() -> Task:
    """Multiclass. The tasks lie above what asks for this, and so are found by name."""
    return import_module("uq_lightning.tasks").Multiclass()


def task_of(network: nn.Module) -> Task:
    """The Task that a network carries as its `task`, or else the default one."""
    task = getattr(network, "task", None)
    return task if isinstance(task, Task) else default_task()


def as_table(given: object, count: int, wanted: str, columns: int | None = None) -> Tensor:
    """Refuse outputs that are not one row for each of `count` images."""
    if not isinstance(given, Tensor) or given.ndim != 2 or given.shape != (count, columns or given.shape[1]):
        found = list(given.shape) if isinstance(given, Tensor) else f"a {type(given).__name__}"
        raise InputError(f"For this task a network must give {wanted}, and for B = {count} this one gives {found}.")
    return given


def middle_pair(draws: Tensor) -> Tensor:
    """`[B, S, …]` to `[B, 2, …]`: the two values in the middle, which are one and the same if S is odd."""
    ordered, count = draws.sort(1).values, draws.shape[1]
    return ordered[:, (count - 1) // 2 : count // 2 + 1].expand(-1, 2, *draws.shape[2:])
