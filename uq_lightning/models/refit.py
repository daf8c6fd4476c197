"""Keeping a trained classifier's weights, so that only its post-hoc steps are fitted."""

from dataclasses import replace
from pathlib import Path

from uq_lightning.errors import InputError, listing
from uq_lightning.models.importing import load_weights, set_normalisation
from uq_lightning.models.supervised import Supervised
from uq_lightning.nn.architectures import Network
from uq_lightning.settings import Positive, checked


class Refit:
    """`model=refit`.

    Args:
        seed: Nothing here is random.
        weights: A plain state dict of the model's network, from training elsewhere.
        mean: With `std`, how that training normalised pixels in [0, 1]. By default, as the network's publisher did.
        part: Which entry or prefix of the file holds the weights, such as `state_dict_ema`.
    """

    @checked
    def __init__(
        self,
        model: Supervised,
        seed: int = 0,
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
            if unused := load_weights(model.network, weights, part):
                self.warnings.append(
                    f"model.weights also holds {listing(unused)}, which was left out. If it is part of your "
                    "prediction, this is another model, and model.part chooses it. A normalisation can "
                    "be given as model.mean and model.std."
                )
            set_normalisation(model.network, mean, std)
        elif mean or std or part:
            raise InputError("model.mean, model.std and model.part describe model.weights, which is not given.")
