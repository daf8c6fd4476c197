"""Keeping a trained classifier's weights, so that only its post-hoc steps are fitted."""

import re
from dataclasses import replace
from pathlib import Path

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.settings import Positive, checked
from uq_lightning.models.importing import load_weights, set_normalisation
from uq_lightning.models.model import Model
from uq_lightning.nn.architectures import Network

_OF_TRAINING = "loss|criterion|metric|accuracy|optimi[sz]er"  # in the names of tensors that no prediction uses


class Refit:
    """`model=refit`.

    Args:
        weights: A plain state dict of the model's network, from training elsewhere.
        mean: With `std`, how that training normalised pixels in [0, 1]. By default, as the network's publisher did.
        part: Which entry or prefix of the file holds the weights, such as `state_dict_ema`.
    """

    @checked
    def __init__(
        self,
        model: Model,
        weights: Path | None = None,
        mean: tuple[float, ...] | None = None,
        std: tuple[Positive, ...] | None = None,
        part: str | None = None,
    ) -> None:
        self.model = model
        self.warnings: list[str] = []
        if not model.provenance.count:
            model.provenance = replace(model.provenance, foreign=True)
        if weights and isinstance(model.network, Network):
            unused = load_weights(model.network, weights, part)
            harmless = _OF_TRAINING + ("|mean|std" if mean and std else "")
            if not part and (doubtful := [name for name in unused if not re.search(harmless, name.casefold())]):
                raise InputError(
                    f"model.weights also holds {listing(doubtful)}, which may be part of your prediction. Say which "
                    "entry or prefix is the whole network, such as model.part=state_dict or model.part=state_dict_ema. "
                    "A normalisation can be given as model.mean and model.std."
                )
            if unused:
                self.warnings.append(f"model.weights also holds {listing(unused)}, which was left out.")
            set_normalisation(model.network, mean, std)
        elif mean or std or part:
            raise InputError("model.mean, model.std and model.part describe model.weights, which is not given.")
