"""Following a user's validation step, so that a callback measures the function and the weights that it scored.

`follow_step` is the way in. `inspection.py` decides, from the operations that `tracing.py` records and `scoring.py`
reads, the calls that `capture.py` intercepts, and the copy that `weights.py` keeps.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor

from uq_lightning.callbacks.following.capture import replaced
from uq_lightning.callbacks.following.inspection import StepInspector
from uq_lightning.callbacks.following.tracing import untraced

__all__ = ["StepInspector", "follow_step"]


def follow_step(trainer: Trainer, begin: Callable[[object], tuple[StepInspector, Tensor] | None]) -> Callable[[], None]:
    """Follow the Trainer's next validation or test step. Calling the result withdraws that, if no step came.

    The step itself is wrapped, since other callbacks' batch hooks, and the module's, may run on either side of ours.

    Args:
        begin: Is given the batch just before the step. It gives the inspector and a copy of the batch's images, or
            None to let the step run unobserved.
    """
    name = "test_step" if trainer.testing else "validation_step"
    step, wrapped = getattr(trainer.strategy, name), ExitStack()

    def followed(batch: object, *others: Any) -> Any:
        wrapped.close()
        with untraced():
            subject = begin(batch)
        if subject is None:
            return step(batch, *others)
        inspector, images = subject
        with inspector.step(batch, images):
            return step(batch, *others)

    wrapped.enter_context(replaced(trainer.strategy, name, followed))
    return wrapped.close
