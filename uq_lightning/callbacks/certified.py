"""Logging certified accuracy: by randomised smoothing (Cohen et al. 2019), or from a Lipschitz network's one pass."""

from collections.abc import Sequence
from typing import Any

from uq_lightning import evaluations
from uq_lightning.callbacks.evaluate import Evaluate
from uq_lightning.core.errors import InputError, listing


class CertifiedAccuracy(Evaluate):
    """Logs `val/certified_accuracy@r` for each of `radii`, in pixel units.

    Without `sigma` the network must be a Lipschitz one, whose one pass certifies its own prediction. With it, the
    certificate is about the majority vote of any network under Gaussian noise of that width (Cohen et al. 2019), and
    `val/abstention_rate` is logged too. An image then takes up to `draws` passes, 1,000 by default, so set `max_images`
    or `every_n_validations`. A radius that so many draws cannot certify is refused, or with `skip_unreachable` not
    logged. The other arguments are those of `uq.evaluations.CertifiedAccuracy`, and `options` those of `Evaluate`.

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
        *,
        skip_unreachable: bool = False,
        **options: Any,
    ) -> None:
        if draws is None:
            draws = 1000 if sigma else evaluations.CertifiedAccuracy().draws
        certified = evaluations.CertifiedAccuracy(
            sigma=sigma, radii=tuple(radii), draws=draws, alpha=alpha, staged=staged, top=top, seed=seed
        )
        if not skip_unreachable and (beyond := [radius for radius in radii if radius >= certified.ceiling]):
            raise InputError(
                f"{draws:,} draws can certify no radius above {certified.ceiling:.3g}, so nothing would be logged for "
                f"{listing(beyond)}. Raise draws or sigma."
            )
        super().__init__([certified], **options)
