"""Logging accuracy and referral under test-time augmentation (Ayhan and Berens 2018)."""

from functools import partial
from typing import Any

from torch import nn

from uq_lightning import predictors
from uq_lightning.callbacks.evaluate import Evaluate, Function
from uq_lightning.evaluations import Discrimination, Onsets, Referral
from uq_lightning.predictors.augmentation import Points, Pool
from uq_lightning.predictors.base import Score


class TestTimeAugmentation(Evaluate):
    """Logs `val/tta_accuracy`, `val/tta_aurc` and the other metrics of referral, and the same for one pass.

    An image's prediction is pooled over `draws` transformations. Its uncertainty is by default the margin between its
    two likeliest classes; `uncertainty="iqr"` is the paper's interquartile range. `options` are those of `Evaluate`.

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
        uncertainty: Score = "margin",
        seed: int = 0,
        *,
        sequence: Points = "sobol",
        pooling: Pool = "median",
        prefix: str = "tta_",
        **options: Any,
    ) -> None:
        drawing: dict[str, Any] = {"draws": draws, "seed": seed, "sequence": sequence, "pooling": pooling}
        predictor = partial(predictors.TestTimeAugmentation, augment=augment, uncertainty=uncertainty, **drawing)
        predictor(network=nn.Identity())  # refuses a bad setting now
        super().__init__([Discrimination(max_classes=0), Onsets(), Referral()], predictor, prefix, **options)
