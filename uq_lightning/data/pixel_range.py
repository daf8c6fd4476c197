"""Augmentation, noise, radii and attacks are in pixel units, so they refuse images that are not."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

from uq_lightning.core.errors import InputError

_SLACK = 0.1  # bicubic resizing overshoots a little

_checked = ContextVar("checked", default=False)


def are_pixels(images: Tensor) -> bool:
    """Whether a batch lies in [0, 1]. Vectors have no such range."""
    return images.ndim != 4 or not ((images < -_SLACK) | (images > 1 + _SLACK)).any()


def require_pixels(images: Tensor) -> None:
    if not _checked.get() and not are_pixels(images):
        raise InputError(
            f"Pixels must be in [0, 1], and these run from {images.min():.3g} to {images.max():.3g}. If they are "
            "normalised, give mean= and std= to the callback or to uq.evaluate. Elsewhere, leave the normalisation "
            "out of the loader, and wrap the network in uq.nn.Normalised(network, mean, std)."
        )


@contextmanager
def from_pixels(images: Tensor | None = None) -> Iterator[None]:
    """Check these images, and none inside the block: what is made from them, with noise, may leave the range."""
    if images is not None:
        require_pixels(images)
    token = _checked.set(True)
    try:
        yield
    finally:
        _checked.reset(token)
