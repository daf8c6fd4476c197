"""The model that a job starts from."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.settings import settings
from uq_lightning.core.task import Task, default_task
from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.classes import Classes
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.flows.architectures import FlowArchitecture
from uq_lightning.flows.pixels import Dequantisation
from uq_lightning.io.tables.names import class_key
from uq_lightning.models.backbone_weights import load_backbone
from uq_lightning.models.ensembles import ensemble
from uq_lightning.models.model import Model
from uq_lightning.models.refit import Refit
from uq_lightning.models.storage import load_for_command
from uq_lightning.models.wrapping import Wrapper
from uq_lightning.nn.architectures import Architecture, Timm
from uq_lightning.nn.backbone import Backbone
from uq_lightning.nn.lipschitz import LipschitzArchitecture
from uq_lightning.nn.stochastic import Randomised
from uq_lightning.posthoc.step import Step
from uq_lightning.runs.probing import ProbeSettings
from uq_lightning.tasks import DensityEstimation
from uq_lightning.training.flow import FlowTraining, Likelihood
from uq_lightning.training.heat import HeatModule

_NEEDS_TRAINING = {
    HeatModule: "Heat smoothing starts from a trained classifier. Train one first, as with "
    "`uq-train experiment=digits output_dir=RUN` (or experiment=cifar10), then add checkpoint=RUN/model.pt.",
    Refit: "model=refit starts from a trained classifier: add checkpoint=RUN/model.pt, or model.weights=FILE.",
}


def is_given(given: Iterable[str], group: str) -> bool:
    """Whether the user has set this group, or a key in it."""
    return any(key.partition(".")[0] == group for key in given)


@settings
class OwnPredictor:
    """`predictor=own`: the checkpoint's, with any of these changed."""

    draws: int | None = None
    uncertainty: str | None = None
    seed: int | None = None


@dataclass(frozen=True)
class Start:
    """Model files, or else what a new model is made of."""

    files: list[Path]
    network: Architecture | FlowArchitecture | None
    classes: Classes
    preprocessing: Preprocessing | None
    given: tuple[str, ...]
    asked_task: Task | None = None

    @cached_property
    def earlier(self) -> Model:
        """The model of the files, with its own predictor and provenance."""
        return load_for_command(self.files[0]) if len(self.files) == 1 else ensemble(self.files)

    @cached_property
    def earlier_steps(self) -> list[tuple[Step, ...]]:
        """Those of each finished model. A `last.ckpt` was written before any was chosen."""
        finished = [file for file in self.files if file.suffix != ".ckpt"]
        return [(self.earlier if len(self.files) == 1 else load_for_command(file)).posthoc for file in finished]

    @cached_property
    def task(self) -> Task:
        """A checkpoint's own, which may be told afresh how to read a label file."""
        own, asked = self.earlier.task if self.files else None, self.asked_task
        if own is None or asked is None:
            return own or asked or default_task()
        if type(own) is not type(asked):
            raise InputError(f"The checkpoint holds {own.title}, so it cannot become {asked.title}.")
        changes = {
            key.split(".")[1]: getattr(asked, key.split(".")[1]) for key in self.given if key.startswith("task.")
        }
        if "names" in changes and changes["names"] != getattr(own, "names", ()):
            raise InputError("The checkpoint brings its own task.names. Leave that setting out.")
        return replace(own, **changes)  # type: ignore[type-var]

    def model(self, method: partial[Any], catalogue: Catalogue) -> Model:
        """One of the kind that `method` trains."""
        maker: Any = method.func
        is_flow = isinstance(maker, type) and issubclass(maker, FlowTraining)
        if is_given(self.given, "classes") or method.keywords.get("weights"):
            self.task.with_classes(self.classes)  # refuses a task that has none
        if is_flow:
            return self._flow(method.keywords.get("likelihood", Likelihood()), catalogue)
        if self.files:
            if method.keywords.get("weights"):
                raise InputError("model.weights takes the place of checkpoint=. Give one of them.")
            model = self._from_files(is_supervised=True)
            if not method.keywords.get("student"):
                self._require_same("network", self.network, model.architectures[0])
            model.task = self.task.with_classes(self._classes_of(model)) if model.classes else self.task
            return model
        if not isinstance(self.network, Architecture) or self.preprocessing is None:
            raise InputError("A flow's network needs model=flow.")
        if maker is ProbeSettings:
            return self._probe(self.network, self.preprocessing, catalogue)
        if isinstance(self.network, Backbone):
            raise InputError("network=backbone is for model=probe, where model.blocks trains its last blocks.")
        if method.keywords.get("weights") and maker is Refit:
            if not self.classes:
                raise InputError(
                    "model.weights needs network.name, and classes.names in the order of the network's outputs. "
                    "torchvision's ImageFolder sorts them as text, with capitals first."
                )
            return Model(
                self.network, self.task.with_classes(self.classes.found_in(())), self.preprocessing, fetch=False
            )
        order = catalogue.classes
        if advice := next(
            (text for kind, text in _NEEDS_TRAINING.items() if kind in getattr(maker, "__mro__", ())), None
        ):
            if not self.task.gives("predicted") or not (order := self.network.pretrained_classes()):
                raise InputError(f"{advice} A pretrained timm or torchvision network will also do.")
            if len(self.classes) not in (0, len(order)):
                raise InputError(
                    f"classes.names has {len(self.classes)} names, and the pretrained head {len(order)} classes."
                )
        elif "label" not in catalogue.rows and not self.classes:
            raise InputError("These images have no labels. Use data=table or data=folder.")
        return self._new(self.network, self.preprocessing, catalogue, order)

    def _new(
        self, network: Architecture, preprocessing: Preprocessing, catalogue: Catalogue, order: Sequence[str] | None
    ) -> Model:
        task = self.task.with_classes(self.classes) if self.task.gives("predicted") else self.task
        return Model(network, task.bind(replace(catalogue, classes=tuple(order) if order else None)), preprocessing)

    def settled(self, method: partial[Any]) -> partial[Any]:
        """A checkpoint's flow keeps its own logit transform, unless the user names one."""
        pixels = getattr(self.earlier.task, "pixels", None) if self.files else None
        if pixels and "likelihood" in method.keywords and "model.likelihood.alpha" not in self.given:
            return partial(method, likelihood=replace(method.keywords["likelihood"], alpha=pixels.alpha))
        return method

    def _flow(self, likelihood: Likelihood, catalogue: Catalogue) -> Model:
        if self.files:
            flow = self._from_files(is_supervised=False)
            self._require_same("network", self.network, flow.architectures[0])
            return flow
        if self.asked_task:
            raise InputError("A flow learns from no labels, so it has no meaning for this task. Leave out task=.")
        if not isinstance(self.network, FlowArchitecture) or self.preprocessing is None:
            raise InputError("A flow needs network=flow_mlp or network=flow_multiscale.")
        are_images = len(self.preprocessing.shape) == 3
        pixels = Dequantisation(likelihood.levels or catalogue.levels, likelihood.alpha) if are_images else None
        return Model(self.network, DensityEstimation(pixels), self.preprocessing)

    def _probe(self, network: Architecture, preprocessing: Preprocessing, catalogue: Catalogue) -> Model:
        if isinstance(network, Timm):
            if network.batch_renorm and "network.batch_renorm" in self.given:
                raise InputError("A probe's backbone is frozen, so network.batch_renorm would do nothing.")
            network = Backbone(network.name, network.pretrained)
        if not isinstance(network, Backbone):
            raise InputError("model=probe takes any network of timm's: network=backbone network.name=NAME.")
        if network.ordinal and not self.task.gives("predicted"):
            raise InputError("An ordinal head is for grades, which are classes. Leave out network.ordinal.")
        is_ordinal = self.task.gives("predicted") and (network.ordinal or self.classes.ordered)
        model = self._new(replace(network, ordinal=is_ordinal), preprocessing, catalogue, catalogue.classes)
        if model.classes.ordered and (np.diff(model.classes.grades) < 0).any():
            raise InputError("An ordinal head needs classes.names in order, from the lowest grade to the highest.")
        if network.weights:
            load_backbone(model.network, network.weights)
        return model

    def _from_files(self, *, is_supervised: bool) -> Model:
        model = self.earlier
        if model.task.is_supervised != is_supervised:
            needed = "a classifier" if is_supervised else "a flow"
            raise InputError(f"{self.files[0]} holds {model.task.title}, and {needed} is needed here.")
        self._require_same("preprocessing", self.preprocessing, model.preprocessing)
        return model.bare()

    def _require_same(self, group: str, asked: object, own: object) -> None:
        """A checkpoint's weights belong with its network and preprocessing, so a setting may only repeat those."""
        own = own.base if isinstance(own, Randomised) else own
        for key in (key for key in self.given if key.partition(".")[0] == group):
            name = key.partition(".")[2].partition(".")[0]
            ours, theirs = (getattr(each, name, each) if name else each for each in (asked, own))
            if ours != theirs:
                teach = ", or teach it with model=heat_lipschitz" if isinstance(asked, LipschitzArchitecture) else ""
                raise InputError(
                    f"The checkpoint brings its own {group}, in which {key} is {theirs}. Leave that setting out{teach}."
                )

    def _classes_of(self, model: Model) -> Classes:
        """Their names belong to the weights. What their order means may be said afresh."""
        asked, own = self.classes, model.classes
        if "classes.names" in self.given and list(map(class_key, asked.names)) != list(map(class_key, own.names)):
            raise InputError(f"The checkpoint brings its own classes.names, which are {listing(own.names)}.")
        changes = {
            name: getattr(asked, name) for name in ("ordered", "onsets", "titles") if f"classes.{name}" in self.given
        }
        return replace(own, **changes).found_in(())

    def with_predictor(self, model: Model, predictor: OwnPredictor | Wrapper | None, *, trains: bool) -> Model:
        """The model with the predictor that it is to have once it has learnt."""
        if not model.task.is_supervised:
            return model
        if "predictor.uncertainty" in self.given and not model.task.has_rankings:
            raise InputError("There is one uncertainty for this task. Leave out predictor.uncertainty.")
        earlier = self.earlier if self.files else model
        if predictor is None or isinstance(predictor, OwnPredictor):
            if self.files and trains:  # it may hold statistics of the old weights
                raise InputError("With predictor=own, as in model=refit, trainer.max_steps must be 0.")
            changes = {name: value for name, value in asdict(predictor or OwnPredictor()).items() if value is not None}
            return model.bare(earlier.wrap_with(changes) if changes else earlier.wrap)
        own = getattr(earlier.predictor, "augment", None)
        is_chosen = trains or is_given(self.given, "augmentation") or "predictor.augment" in " ".join(self.given)
        if own and not is_chosen and isinstance(predictor, partial) and "augment" in predictor.keywords:
            predictor = partial(predictor, augment=own)
        return model.bare(predictor)
