"""The callback that runs Evaluations during validation."""

from collections.abc import Sequence
from typing import Any

from lightning.pytorch import Callback, Trainer

from uq_lightning.evaluations.trial import Evaluation, Trial, evaluate
from uq_lightning.models.classifier import Wrapper
from uq_lightning.settings import Count, checked
from uq_lightning.training.loggers import log_pictures


class Validate(Callback):
    """Log each Evaluation's figures as `val/<prefix><key>`, and its charts.

    Args:
        evaluations: What to measure.
        predictor: Wraps the network, as test-time augmentation does. Without it, the module's one-pass record is used.
        prefix: Keeps these keys apart from those of another callback.
        every_n_validations: Run at every nth validation, and at the last.
        max_images: Use a random sample of this size, the same at every validation.
    """

    @checked
    def __init__(
        self,
        evaluations: Sequence[Evaluation],
        predictor: Wrapper | None = None,
        prefix: str = "",
        every_n_validations: Count = 1,
        max_images: Count | None = None,
    ) -> None:
        self.evaluations, self.predictor, self.prefix = evaluations, predictor, prefix
        self.every_n_validations, self.max_images = every_n_validations, max_images

    def rehearse(self, trial: Trial) -> set[str]:
        """Refuse a bad setting before training starts, and give the keys that every validation will log."""
        trial.model.require_suitable(self.evaluations)
        trial = self._wrapped(trial)
        if self.every_n_validations > 1:
            return set()
        return {key for each in self.evaluations for key in evaluate(each, trial).flat(f"val/{self.prefix}")}

    def _wrapped(self, trial: Trial) -> Trial:
        if not self.predictor:
            return trial
        return Trial(trial.model.bare(self.predictor), trial.images, resamples=0)

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if module.validations % self.every_n_validations and trainer.global_step != trainer.max_steps:
            return
        trial = self._wrapped(module.trial.limited(self.max_images))
        for evaluation in self.evaluations:
            found = evaluate(evaluation, trial)
            module.latest |= {
                key: value for key, value in found.flat(f"val/{self.prefix}").items() if value is not None
            }
            log_pictures(trainer, f"val/{self.prefix}", found)
