"""The model that a job starts from."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.classes import Classes
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.errors import InputError
from uq_lightning.flows.architectures import FlowArchitecture
from uq_lightning.flows.pixels import Dequantisation
from uq_lightning.models.base import Model
from uq_lightning.models.classifier import Classifier
from uq_lightning.models.ensembles import ensemble
from uq_lightning.models.flow import Flow
from uq_lightning.models.refit import Refit
from uq_lightning.models.storage import Kind, load
from uq_lightning.nn.architectures import Architecture
from uq_lightning.training.flow import FlowModule, Likelihood
from uq_lightning.training.heat import HeatModule

_NEEDS_TRAINING = {
    HeatModule: "Heat smoothing starts from a trained classifier. Train one first, as with "
    "`uq-train experiment=digits output_dir=RUN` (or experiment=cifar10), then add checkpoint=RUN/model.pt.",
    Refit: "model=refit starts from a trained classifier: add checkpoint=RUN/model.pt, or model.weights=FILE.",
}


@dataclass(frozen=True)
class Start:
    """Model files, or else what a new model is made of."""

    files: list[Path]
    network: Architecture | FlowArchitecture | None
    classes: Classes
    preprocessing: Preprocessing | None

    @cached_property
    def earlier(self) -> Model[Any]:
        """The model of the files, with its own predictor and provenance."""
        return self._loaded()

    def model(self, method: partial[Any], catalogue: Catalogue) -> Model[Any]:
        """A fresh one each time, of the kind that `method` trains."""
        maker: Any = method.func
        if isinstance(maker, type) and issubclass(maker, FlowModule):
            return self._flow(method.keywords.get("likelihood", Likelihood()), catalogue)
        if self.files:
            if method.keywords.get("weights"):
                raise InputError("model.weights takes the place of checkpoint=. Give one of them.")
            return self._of_kind(Classifier).bare()
        if not isinstance(self.network, Architecture) or self.preprocessing is None:
            raise InputError("A flow's network needs model=flow.")
        if method.keywords.get("weights") and maker is Refit:
            if not self.classes:
                raise InputError(
                    "model.weights needs network.name, and classes.names in the order of the network's outputs. "
                    "torchvision's ImageFolder sorts them as text, with capitals first."
                )
            return Classifier(self.network, self.classes.found_in(()), self.preprocessing, fetch=False)
        order = catalogue.classes
        if advice := next(
            (text for kind, text in _NEEDS_TRAINING.items() if kind in getattr(maker, "__mro__", ())), None
        ):
            if not (order := self.network.pretrained_classes()):
                raise InputError(f"{advice} A pretrained timm or torchvision network will also do.")
            if len(self.classes) not in (0, len(order)):
                raise InputError(
                    f"classes.names has {len(self.classes)} names, and the pretrained head {len(order)} classes."
                )
        elif "label" not in catalogue.rows and not self.classes:
            raise InputError("These images have no labels. Use data=table or data=folder.")
        return Classifier(
            self.network, self.classes.found_in(catalogue.rows.get("label", ()), order), self.preprocessing
        )

    def _flow(self, likelihood: Likelihood, catalogue: Catalogue) -> Flow:
        if self.files:
            return self._of_kind(Flow).bare()
        if not isinstance(self.network, FlowArchitecture) or self.preprocessing is None:
            raise InputError("A flow needs network=flow_mlp or network=flow_multiscale.")
        are_images = len(self.preprocessing.shape) == 3
        pixels = Dequantisation(likelihood.levels or catalogue.levels, likelihood.alpha) if are_images else None
        return Flow(self.network, self.preprocessing, pixels)

    def _loaded(self) -> Model[Any]:
        return load(self.files[0]) if len(self.files) == 1 else ensemble(self.files)

    def _of_kind(self, kind: type[Kind]) -> Kind:
        model = self._loaded()
        if not isinstance(model, kind):
            raise InputError(f"{self.files[0]} holds a {model.kind}, and a {kind.kind} is needed here.")
        return model
