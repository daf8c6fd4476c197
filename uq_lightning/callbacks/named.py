"""The usual callbacks, each named after what it logs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import nn

from uq_lightning import evaluations, predictors
from uq_lightning.callbacks.evaluate import Evaluate, Function
from uq_lightning.core.errors import InputError, listing
from uq_lightning.evaluations.trial import Evaluation
from uq_lightning.metrics.calibration import Binning
from uq_lightning.predictors.base import Score


class Calibration(Evaluate):
    """Logs `val/ece`, `val/ece_floor`, `val/nll`, `val/brier`, `val/overconfidence` and the reliability diagram.

    ECE is Σ (n_b / N) |accuracy_b − confidence_b| over bins of the top probability (Guo et al. 2017). It costs no pass
    of its own where the module's step calls the network. `options` are those of `Evaluate`.

    Example:
        ```python
        best = lightning.pytorch.callbacks.ModelCheckpoint(monitor="val/ece")
        trainer = lightning.Trainer(callbacks=[uq.callbacks.Calibration(), best])
        ```
    """

    def __init__(self, bins: int = 15, binning: Binning = "width", **options: Any) -> None:
        super().__init__([evaluations.Calibration(bins=bins, binning=binning)], **options)


class TestTimeAugmentation(Evaluate):
    """Logs `val/tta_accuracy`, `val/tta_aurc` and the other metrics of referral, and the same for one pass.

    An image's prediction is the median over `draws` transformations, and its uncertainty by default their
    interquartile range (Ayhan and Berens 2018). `options` are those of `Evaluate`.

    Example:
        ```python
        augment = uq.data.Augmentation(rotation=0, vertical_flip=0)
        callback = uq.callbacks.TestTimeAugmentation(augment, draws=16, mean=0.45, std=0.225, max_images=500)
        ```
    """

    __test__ = False  # pytest would collect it by its name

    def __init__(
        self,
        augment: Function,
        draws: int = 16,
        uncertainty: Score = "iqr",
        seed: int = 0,
        *,
        prefix: str = "tta_",
        **options: Any,
    ) -> None:
        wrap = partial(
            predictors.TestTimeAugmentation, augment=augment, draws=draws, uncertainty=uncertainty, seed=seed
        )
        wrap(nn.Identity())  # refuses a bad setting now
        chosen: list[Evaluation] = [
            evaluations.Discrimination(max_classes=0),
            evaluations.Onsets(),
            evaluations.Referral(),
        ]
        super().__init__(chosen, wrap, prefix, **options)


class CertifiedAccuracy(Evaluate):
    """Logs `val/certified_accuracy@r` for each of `radii`, in pixel units.

    Without `sigma` the network must be a Lipschitz one, whose one pass certifies its own prediction. With it, the
    certificate is about the majority vote of any network under Gaussian noise of that width (Cohen et al. 2019), and
    `val/abstention_rate` is logged too. An image then takes up to `draws` passes, 1,000 by default, so set `max_images`
    or `every_n_validations`. The other arguments are those of `uq.evaluations.CertifiedAccuracy`, and `options` those
    of `Evaluate`.

    Example:
        ```python
        callback = uq.callbacks.CertifiedAccuracy(sigma=0.25, radii=[0.25], draws=1000, max_images=100)
        ```
    """

    def __init__(
        self,
        sigma: float | None = None,
        radii: Sequence[float] = (),
        draws: int | None = None,
        alpha: float = 0.001,
        staged: bool = True,
        top: int = 1,
        seed: int = 0,
        **options: Any,
    ) -> None:
        if draws is None:
            draws = 1000 if sigma else evaluations.CertifiedAccuracy().draws
        certified = evaluations.CertifiedAccuracy(
            sigma=sigma, radii=tuple(radii), draws=draws, alpha=alpha, staged=staged, top=top, seed=seed
        )
        if beyond := [radius for radius in radii if radius >= certified.ceiling]:
            raise InputError(
                f"{draws:,} draws can certify no radius above {certified.ceiling:.3g}, so nothing would be logged for "
                f"{listing(beyond)}. Raise draws or sigma."
            )
        super().__init__([certified], **options)
