"""A network, with everything that predicting needs."""

import copy
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.record import Record
from uq_lightning.core.runtime import device_of, evaluating
from uq_lightning.core.settings import Count, NonNegative, Seed, checked
from uq_lightning.core.staging import Staging
from uq_lightning.core.task import Task
from uq_lightning.data.as_given import AsGiven
from uq_lightning.data.augmentation import MovesWithImage
from uq_lightning.data.blank import exposure, is_blank
from uq_lightning.data.classes import Classes
from uq_lightning.data.gathering import Values, collect
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.data.task_labels import HasClasses, SizedByNetwork
from uq_lightning.models.abilities import BuildsNetwork, CompletesRecord, HasDensity, network_with_task
from uq_lightning.models.inference import ADAPTIVE_TOLERANCE, Deployment, Inference
from uq_lightning.models.inputs import Images, image_set, require_preprocessed
from uq_lightning.models.provenance import Provenance
from uq_lightning.models.results import HasScoreTable, declared_scores, prediction_table
from uq_lightning.models.wrapping import OwnPooling, Wrapper, described, innermost, joined, nested
from uq_lightning.nn.backbone import Backbone
from uq_lightning.nn.features import as_features, features, head_inputs
from uq_lightning.nn.folding import Compiled
from uq_lightning.nn.lipschitz import LipschitzArchitecture, lipschitz_in, verified_in
from uq_lightning.nn.own import Given, Normalised, Supplied
from uq_lightning.nn.stochastic import Randomised, Randomness
from uq_lightning.patients.sites import check_site, site_feature_columns
from uq_lightning.posthoc.applying import apply_step, fit_step
from uq_lightning.posthoc.familiarity import FeatureDistance
from uq_lightning.posthoc.screening import screening_rules
from uq_lightning.posthoc.step import Step
from uq_lightning.predictors.augmentation import TestTimeAugmentation
from uq_lightning.predictors.base import VALUES_AT_ONCE, OnePass, Predictor, as_draws
from uq_lightning.predictors.ensemble import Ensemble

log = logging.getLogger(__name__)

MOST_VALUES = 2**25  # of one image: a median needs all of its draws at once
MOST_FEATURES = 2**14  # past which the familiarity check takes gigabytes, and is made only if it is asked for


class Model(nn.Module):
    """A network, its task, the preprocessing of its images, a predictor, and the post-hoc steps that act on its record.

    `predict` gives the whole record. Calling a model gives its pooled and calibrated draws: a classifier's
    log-probabilities `[B, C]`, each finding's log-odds `[B, K]`, or a regressor's mean and log-variance `[B, 2]`,
    or each pixel's log-probabilities `[B, C, H, W]`.

    Attributes:
        network: Images in [0, 1] to outputs, in one pass; or for several architectures, their `Ensemble`.
        wrap: Makes the predictor from the network.
        deployment: What predictions and certificates run on: `network` itself until the model is `accelerated`.
        grouping: How training told which images are one patient's.
    """

    def __init__(self, architecture: Any, task: Task, preprocessing: Preprocessing, *, fetch: bool = True) -> None:
        super().__init__()
        self.task, self.preprocessing = task, preprocessing
        self.architectures = list(architecture) if isinstance(architecture, Sequence) else [architecture]
        if any(isinstance(each, LipschitzArchitecture) for each in self.architectures) and not isinstance(
            task, HasClasses
        ):
            raise InputError("A Lipschitz network certifies one class for each image, so it takes no other task.")
        build = task.build if isinstance(task, BuildsNetwork) else partial(network_with_task, task)
        self.network = joined(
            [
                each.network if isinstance(each, Given) else build(each, preprocessing.shape, fetch=fetch)
                for each in self.architectures
            ]
        )
        self.wrap: Wrapper = OnePass
        self.deployment = Deployment(self.network)
        self.posthoc: tuple[Step, ...] = ()
        self.provenance = Provenance()
        self.grouping: dict[str, str | bool] = {}

    @classmethod
    def around(cls, network: nn.Module, task: Task) -> Self:
        """A user's own network or Predictor, as it is."""
        model = cls(Given(network), task, AsGiven())
        return model.bare(OwnPooling) if isinstance(network, Predictor) else model

    @classmethod
    def supplied(cls, recipe: Supplied, network: nn.Module, task: Task, preprocessing: Preprocessing) -> Self:
        """A user's own network, in a model that can be saved."""
        model = cls(Given(Normalised(network, recipe.mean, recipe.std, task)), task, preprocessing)
        model.architectures = [recipe]
        return model

    @classmethod
    def of_flow(cls, stack: nn.Module, task: Task, preprocessing: Preprocessing) -> Self:
        """A flow that has been built already, in a model that can be saved."""
        model = cls(Given(stack), task, preprocessing)
        model.architectures = [getattr(stack, "architecture", None) or Given(stack)]
        return model

    @property
    def classes(self) -> Classes:
        """Empty for a task that has none."""
        return self.task.classes if isinstance(self.task, HasClasses) else Classes()

    @property
    def has_draws(self) -> bool:
        """Whether its network gives outputs from which a predictor draws. A flow's does not."""
        return not isinstance(self.task, HasDensity)

    @property
    def is_graded(self) -> bool:
        """Whether its classes are grades of one scale, by their own settings or by a screening rule's."""
        return self.classes.ordered or any(rule.onset is not None for rule in screening_rules(self.posthoc))

    @property
    def predictor(self) -> Predictor:
        return self.wrap(self.network)

    @property
    def members(self) -> list[nn.Module]:
        """The networks whose weights a model file holds: several for an ensemble."""
        return list(self.network) if isinstance(self.network, Ensemble) else [self.network]

    @property
    def first_network(self) -> nn.Module:
        """The network, or an ensemble's first member: whose features and one pass stand for the model's."""
        return innermost(self.network)

    @property
    def layers(self) -> list[Predictor]:
        """The predictors around the network, from the inside out."""
        layers = [self.predictor]
        while layers[0].network is not self.network:
            layers.insert(0, layers[0].network)  # type: ignore[arg-type]
        return layers

    @property
    def familiarity(self) -> FeatureDistance | None:
        return next((step for step in self.posthoc if isinstance(step, FeatureDistance)), None)

    @property
    def gives_radius(self) -> bool:
        """Whether its predictions are one pass of a Lipschitz network, and so come with a certified radius."""
        return type(self.predictor) is OnePass and lipschitz_in(self.network) is not None

    @property
    def has_features(self) -> bool:
        """Whether the network's head takes a vector, and one that is short enough for a familiarity check."""
        if not self.has_draws:
            return False
        if isinstance(self.architectures[0], Backbone):
            return True
        images = torch.full((2, *self.preprocessing.shape), 0.5, device=device_of(self))
        try:
            return features(self.first_network, images).shape[1] <= MOST_FEATURES
        except (InputError, RuntimeError):  # a network that cannot run at all is refused later, in better words
            return False

    @property
    def needs_training_images(self) -> bool:
        """Whether `prepare` has anything left to take from them."""
        layers = (layer for layer in self.layers if type(layer).prepare is not Predictor.prepare)
        return any(not len(getattr(layer, "statistics", ())) for layer in layers)

    # Other models on the same weights

    def bare(self, wrap: Wrapper = OnePass) -> Self:
        """The same network, not a copy, with another predictor and no post-hoc steps."""
        if wrap is not self.wrap and not self.has_draws and not isinstance(wrap(self.network), OnePass):
            raise InputError(f"There is no predictor for {self.task.title}.")
        other = copy.copy(self)
        other.posthoc = ()
        if wrap is not self.wrap:
            other.wrap, other.deployment = wrap, Deployment(self.network)
        if (values := other.values_per_image) > MOST_VALUES:
            raise InputError(f"Draws × classes is {values:,}, and at most {MOST_VALUES:,} are held. Take fewer draws.")
        return other

    def accelerated(self, inference: Inference = Inference()) -> Self:  # noqa: B008 - frozen
        """The same model for faster prediction, with its weights and on its device as they are now."""
        self.require_inference(inference)
        other = copy.copy(self)
        other.deployment = Deployment(self.network)
        if inference.adaptive:
            other.wrap = self._stopping_early()
        if self.has_draws and all(layer.calls_only for layer in self.layers):
            network = joined([inference.prepare(member, self.preprocessing.shape) for member in self.members])
            precision = inference.precision_on(device_of(self))
            other.deployment = Deployment(self.network, network.eval(), precision)
        return other

    def require_inference(self, inference: Inference) -> None:
        """Refuse settings that the model could not predict with."""
        if not self.has_draws and inference != Inference():
            raise InputError(
                f"The inference settings are for classifiers, and {self.task.title} runs in float32, as it is."
            )
        if any(map(lipschitz_in, self.members)):
            self._require_radius(inference)
        if inference.adaptive:
            self._stopping_early()
        if (inference.compile or "16" in inference.precision) and not all(layer.calls_only for layer in self.layers):
            raise InputError("This predictor samples the network's layers, so it runs in float32 and uncompiled.")

    def _stopping_early(self) -> Wrapper:
        predictor = self.predictor
        if not isinstance(predictor, TestTimeAugmentation):
            raise InputError("inference.adaptive needs test-time augmentation.")
        if self.posthoc and not predictor.tolerance:
            log.warning(
                "Warning: the calibration and thresholds were fitted on all draws, so under inference.adaptive any "
                "guarantee is approximate. `uq-train model=refit inference.adaptive=true` makes it exact."
            )
        wrap = self.wrap_with({"tolerance": predictor.tolerance or ADAPTIVE_TOLERANCE})
        wrap(self.network)  # which refuses a task without classes
        return wrap

    def _require_radius(self, inference: Inference) -> None:
        if not self.gives_radius:
            cause = "an ensemble" if len(self.members) > 1 else type(self.predictor).__name__
            raise InputError(
                f"A Lipschitz network's radius is about its one pass, and {cause} would void it. Use one network, with "
                "predictor=one_pass, as model=lipschitz does."
            )
        if inference != Inference():
            raise InputError(
                "A Lipschitz network's radius is verified in float32, so leave out the inference settings."
            )

    def with_inferred_shapes(self, images: ImageSet, values: Values | None, *, shared: bool) -> Self:
        """Infer a user's own network's number of outputs and input shape, from these images and any of its `values`."""
        if not self.has_draws:
            return self
        if values is None and not self.preprocessing.shape:
            values = collect(self.bare().measure, images.sample(1), device_of(self), "", shared=shared)
        other = copy.copy(self)
        if not self.preprocessing.shape:
            other.preprocessing = AsGiven(images.shape)
        if isinstance(self.task, SizedByNetwork):
            other.task = self.task if values is None else self.task.with_size(values["one_pass"].shape[1])
            if images.labels is not None:
                self.task.require_labels(images.labels, other.task.size)
        return other

    def wrap_with(self, changes: dict[str, Any]) -> Wrapper:
        """What makes this model's predictor, with other settings for the outermost."""
        *inner, outer = described(self.layers)
        if unknown := [name for name in changes if name not in outer]:
            raise InputError(
                f"The checkpoint's predictor, {outer['kind']}, has no {listing(unknown)}. Name another predictor=."
            )
        if "statistics" in outer and set(changes) != {"uncertainty"}:
            outer["statistics"] = []  # recorded for the old draws
        return partial(nested, [*inner, outer | changes])

    # Fitting

    def randomise(self, randomness: Randomness) -> None:
        """Add dropout or variational weights to the network, for training."""
        if lipschitz_in(self.network):
            raise InputError("Dropout or variational weights would void a Lipschitz network's radius.")
        self.architectures = [
            each if isinstance(each, Given) else Randomised(each, randomness) for each in self.architectures
        ]
        for member in self.members:
            randomness.add_to(member)

    def prepare(self, train: ImageSet) -> None:
        """Take from the training split what the predictor needs of it."""
        layers = self.layers
        for layer in layers:
            layer.prepare(train)
        self.wrap = partial(nested, described(layers))

    def dry_run(self, train: ImageSet, inference: Inference, steps: Iterable[Step]) -> None:
        """Try before training, and cheaply, what `prepare`, `accelerated` and the steps will need afterwards."""
        for layer in self.layers:  # made afresh, so nothing is kept
            if hasattr(layer, "draws"):
                layer.draws = 1  # type: ignore[assignment]
            layer.prepare(train.sample(max(64, 2 * getattr(layer, "batch_size", 0))))
        if inference.compile:
            self.accelerated(inference)
        if any(isinstance(step, FeatureDistance) for step in steps):
            FeatureDistance().fit_reference(
                features(self.first_network, train[[0, -1]].images.to(device_of(self))).cpu()
            )

    def fit_summary_steps(self, splits: Mapping[str, ImageSet], *, shared: bool = False) -> None:
        """Fit the steps that change how an image is summarised. They come before any record that the others read."""
        for step in self.posthoc:
            if step.changes_summary:
                step.forget()
                raw = self.predict_raw(splits[step.split], shared=shared)
                fit_step(step, _without_blanks(raw, raw.blank))

    def fit_steps(
        self,
        records: Mapping[str, Record],
        splits: Mapping[str, ImageSet],
        but_for: Sequence[Step] = (),
        *,
        shared: bool = False,
    ) -> None:
        """Fit each post-hoc step on its split's raw record, as the earlier steps leave that."""
        for number, step in enumerate(self.posthoc):
            if step in but_for or step.changes_summary:
                continue
            raw = records[step.split]
            altered = [self.predict_raw(images, shared=shared) for images in step.altered(splits[step.split])]
            record, *others = (
                self.apply_steps(_without_blanks(each, raw.blank), self.posthoc[:number]) for each in (raw, *altered)
            )
            for rule in screening_rules(self.posthoc):  # a referral is then of an examination, and not of an image
                record = record.updated(examination=rule.examinations(record).numbers)
            fit_step(step, record, others)

    # Predicting

    def forward(self, images: Tensor) -> Tensor:
        if not self.has_draws:
            raise InputError(f"Use `predict` for {self.task.title}.")
        predictor = self.wrap(self.deployment.network)
        pooled = predictor.pool(predictor(images))
        if isinstance(self.task, MovesWithImage):
            pooled = self.task.at_input_size(pooled, images)
        for step in self.posthoc:
            if hasattr(step, "calibrated"):
                pooled = step.calibrated(pooled)
            elif step.calibrates:
                log_probs = pooled.detach().cpu().double().numpy()
                record = Record.numbered(self.task, log_probs=log_probs, one_pass=log_probs)
                pooled = pooled.new_tensor(apply_step(step, record).log_probs)
        return pooled

    def predict(self, images: Images, *, shared: bool = False) -> Record:
        """Predict images, and apply the post-hoc steps.

        A folder, a file, a PIL image, and a list of files or PIL images get the model's stored preprocessing. **A
        tensor skips it**: it must hold images `[N, channels, H, W]` in [0, 1] that are preprocessed already.

        With `shared`, every process of a distributed job must call it, and they divide the work.
        """
        return self.apply_steps(self.predict_raw(image_set(images, self.preprocessing, self.grouping), shared=shared))

    def predict_raw(
        self, images: ImageSet, *, shared: bool = False, title: str = "Predicting", files: Staging | None = None
    ) -> Record:
        """The record before any post-hoc step. `files` takes any pictures that the task makes of each image."""

        def measure(batch: Batch) -> dict[str, Tensor]:
            return self.measure(batch, source=images, files=files) | self.blank_column(batch)

        values = collect(measure, images, device_of(self), title, shared=shared, most=self.images_at_once)
        blank = values.pop("blank", None)
        return self.record(values, images.subset(values["index"])).updated(blank=blank)

    def blank_column(self, batch: Batch) -> dict[str, Tensor]:
        """Which images show nothing. Of a user's own tensors that is not known, since they may be on any scale."""
        is_known = not isinstance(self.preprocessing, AsGiven)
        return {"blank": torch.from_numpy(is_blank(batch.images))} if is_known else {}

    def apply_steps(self, record: Record, steps: Iterable[Step] | None = None) -> Record:
        """A record as the post-hoc steps leave it, or only these of them. Blank and unfamiliar images are referred."""
        for step in self.posthoc if steps is None else steps:
            record = apply_step(step, record)
            if isinstance(step, FeatureDistance):
                record = _with_site_checked(record, step)
        if record.unfamiliar is not None:
            record = _also_referring(record, record.unfamiliar)
        if record.blank is None or not record.blank.any():
            return record
        warning = (
            f"{record.blank.sum():,} images are blank or nearly black, and are referred whatever is predicted: "
            f"{listing(record.ids[record.blank], 4)}. A model for 12 bits in files of 16 needs preprocessing.bits=12."
        )
        return _warned(_also_referring(record, record.blank), warning)

    @checked
    def sample(self, count: Count, temperature: NonNegative = 1.0, seed: Seed = 0, *, start: Seed = 0) -> Tensor:
        """A flow's samples from number `start`, each fixed by `seed`. `temperature` scales the latent."""
        return self._density("be sampled").sample(self.network, count, temperature, seed, start)

    def log_prob(self, points: Tensor | np.ndarray, *, exact: bool | None = None) -> Tensor:
        """A flow's log-density `[B]`, in nats and in the data's own units. It is differentiable, by the adjoint method.

        For images it is the bound on the log-probability of their grey levels that bits/dim stands for.

        Args:
            exact: Whether to take the exact divergence, or else Hutchinson's estimate. By default it is exact for
                vectors of up to 64 numbers, and for any flow that was trained or validated so.
        """
        return self._density("give a density").log_prob(self.network, self._flow_input(points), exact)

    @checked
    def paths(self, points: Tensor | np.ndarray, frames: Count = 20) -> Tensor:
        """A flow's paths `[T, B, …]` from points to the normal: their start, and `frames` places in each block."""
        return self._density("give paths").paths(self.network, self._flow_input(points), frames)

    def _density(self, wanted: str) -> HasDensity:
        if not isinstance(self.task, HasDensity):
            raise InputError(f"Only a flow can {wanted}, and this is {self.task.title}.")
        if not self.preprocessing.shape:
            raise InputError("This flow has seen no data yet, and does not know its shape. Train it first.")
        return self.task

    def _flow_input(self, given: Tensor | np.ndarray) -> Tensor:
        points = given if isinstance(given, Tensor) else torch.tensor(given)
        require_preprocessed(points, self.preprocessing.shape)
        return points.to(device_of(self))

    def table(self, record: Record) -> pd.DataFrame:
        """The rows of `predictions.csv`."""
        return prediction_table(record)

    def scores(self, record: Record) -> dict[str, np.ndarray]:
        """The columns of `scores.csv`."""
        scores = record.task.scores(record) if isinstance(record.task, HasScoreTable) else declared_scores(record)
        return scores and scores | {"precision": np.full(len(record), self.deployment.precision)}

    def site_features(self, record: Record) -> pd.DataFrame | None:
        """The rows of `site_features.csv`, for a model that knows its sites."""
        if not (self.familiarity and self.familiarity.sites) or record.site_coordinates is None:
            return None
        shown = record if record.blank is None else record.select(~record.blank)
        sites = self.familiarity.sites.sites
        return pd.DataFrame(site_feature_columns(sites, shown.site_coordinates, shown.groups, shown.patients_or_ids))

    def record(self, values: Values, images: ImageSet) -> Record:
        """The record of the gathered values, before any post-hoc step."""
        own = {name: each for name, each in values.items() if name != "index"}
        own = self.task.completed(own) if isinstance(self.task, CompletesRecord) else own
        return Record(self.task, values=own, ranked_by=self.predictor.uncertainty, **images.known)

    def measure(
        self, batch: Batch, outputs: Tensor | None = None, source: ImageSet | None = None, files: Staging | None = None
    ) -> dict[str, Tensor]:
        """The columns of one batch.

        Args:
            outputs: The network's own for the batch, if it has run already.
            source: The set that the batch is from, which knows its pictures' own sizes and masks.
            files: Takes any pictures that the task makes of each image.
        """
        with evaluating(self.network):
            if isinstance(self.task, MeasuresBatches):
                return self.task.measure(self, batch, outputs, source, files)
            return self._measure_by_predictor(batch, outputs)

    def _measure_by_predictor(self, batch: Batch, outputs: Tensor | None) -> dict[str, Tensor]:
        """What the task keeps of the predictor's draws, beside one plain pass and any distance and radius."""
        network = self.deployment.network
        verified = verified_in(network) if self.gives_radius else None
        if verified:  # outputs from elsewhere may have been rounded to half precision
            network, outputs = verified, None
        predictor = self.wrap(network)
        if type(predictor) is OnePass and outputs is not None:
            return self.measure_draws(as_draws(network, batch.images, outputs))
        plain, familiar = self.first_pass(predictor, batch.images)
        if type(predictor) is OnePass:
            values = self.measure_draws(plain)
            if verified:
                values["radius"] = verified.radius(batch.images, plain[:, 0])
        else:
            values = self.summarise(predictor, predictor(batch.images))
        return values | familiar | {"one_pass": plain[:, 0].float()}

    def first_pass(self, predictor: Predictor, images: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The draws of `OnePass`, or for any other predictor of its first network; and what familiarity measures."""
        first = innermost(predictor)
        # The features come from the pass that is made in any case, unless that is compiled and takes no hooks.
        listens = self.familiarity is not None and not isinstance(first, Compiled)
        with ExitStack() as hooks:
            inputs = hooks.enter_context(head_inputs(first)) if listens else []
            plain = (predictor if type(predictor) is OnePass else OnePass(first))(images)
        if not self.familiarity:
            return plain, {}
        found = as_features(inputs, len(plain)) if listens else features(self.first_network, images)
        return plain, self.familiarity.measure(found, exposure(images))

    def measure_draws(self, draws: Tensor) -> dict[str, Tensor]:
        """The values of one pass, from its draws `[B, members, C]`."""
        return self.summarise(self.predictor, draws) | {"one_pass": draws[:, 0].float()}

    def summarise(self, predictor: Predictor, draws: Tensor) -> dict[str, Tensor]:
        """The task's summary of a batch's draws, with their number and the predictor's own scores."""
        draws = draws.cpu().double()  # in single precision, a sure image's probability rounds to 1 and its spread to 0
        count = {"draws": torch.full((len(draws),), draws.shape[1])}
        return count | self.task.summarise(predictor, draws) | predictor.scores(draws)

    @property
    def images_at_once(self) -> int:
        return max(1, VALUES_AT_ONCE // self.values_per_image)

    @property
    def values_per_image(self) -> int:
        """Draws × outputs."""
        return (
            math.prod(getattr(layer, "draws", 1) for layer in self.layers) * len(self.members) * max(self.task.size, 1)
        )


@runtime_checkable
class MeasuresBatches(Protocol):
    """A task whose columns need more than a predictor's draws: an ODE solve, or each image's mask."""

    def measure(
        self, model: Model, batch: Batch, outputs: Tensor | None, source: ImageSet | None, files: Staging | None
    ) -> dict[str, Tensor]: ...


def _without_blanks(record: Record, blank: np.ndarray | None) -> Record:
    """A blank image is referred in any case, and one alone could move a fitted threshold far."""
    return (record if blank is None or blank.all() else record.select(~blank)).updated(blank=None)


def _with_site_checked(record: Record, check: FeatureDistance) -> Record:
    """A blank image tells nothing of its site."""
    shown = record if record.blank is None else record.select(~record.blank)
    test, warning = check_site(check.plain, shown.unfamiliar, shown.site_coordinates, shown.groups, record.has_patients)
    found = {"another_site": bool(warning), "site_distance": test.distance if test else np.nan}
    return _warned(record.updated(**{name: np.full(len(record), each) for name, each in found.items()}), warning)


def _also_referring(record: Record, images: np.ndarray) -> Record:
    return record.updated(refer=images if record.refer is None else record.refer | images)


def _warned(record: Record, warning: str | None) -> Record:
    return replace(record, warnings=(*record.warnings, warning)) if warning else record
