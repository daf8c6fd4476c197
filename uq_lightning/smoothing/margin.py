"""A margin loss, which trains a Lipschitz network for a certified radius."""

from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import NonNegative, Positive, settings, storable
from uq_lightning.nn.lipschitz import LipschitzNetwork, lipschitz_in
from uq_lightning.nn.outputs import logits_of
from uq_lightning.smoothing.heat import Loss


@storable
@settings
class MarginLoss:
    """Cross-entropy on z_j + `radius` ‖w_y − w_j‖, the worst logits within that radius (Leino et al. 2021).

    Attributes:
        radius: In ℓ₂, on pixels in [0, 1]. A larger one trades accuracy for robustness; try twice the one to certify.
        sharpness: Multiplies those logits.

    Example:
        ```python
        network = uq.nn.LipschitzDense(hidden=(16,)).build(classes=3, shape=(1, 8, 8))
        logits = network(torch.rand(4, 1, 8, 8))
        uq.smoothing.MarginLoss(radius=0.5)(network, logits, torch.tensor([0, 1, 2, 0])).backward()
        ```
    """

    radius: NonNegative = 0.45
    sharpness: Positive = 8.0

    def __call__(self, network: nn.Module, logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        rows = self.require_suitable(network).head.weight
        reach = self.radius * (rows[labels.clamp(min=0), None] - rows).norm(dim=2)
        return F.cross_entropy(self.sharpness * (logits + reach), labels, label_smoothing=smoothing)

    def taught(self, student: nn.Module, teacher: nn.Module, images: Tensor) -> Tensor:
        """The loss with the teacher's classes for labels."""
        classes = logits_of(teacher, images.clone()).argmax(1)
        return self(student, logits_of(student, images), classes)

    def stages(self) -> list[Loss]:
        """What a `HeatModule` trains by."""
        return [self.taught]

    @staticmethod
    def require_suitable(network: nn.Module) -> LipschitzNetwork:
        if (found := lipschitz_in(network)) is None:
            raise InputError("The margin loss needs a Lipschitz network: network=lipschitz_dense or lipschitz_conv.")
        return found
