"""The Evaluations of a flow. `tasks/density/` has their answers."""

from uq_lightning.core.settings import Count, NonNegative, settings, storable
from uq_lightning.evaluations.questions import Question


@storable
@settings
class Density(Question):
    """Bits/dim, the solver's work, the regularised quantities, and the share of images flagged as unfamiliar.

    Example:
        ```python
        flow = uq.training.FlowModule(uq.flows.MLP(hidden=(8,)).build(shape=(1, 4, 4))).model
        data = torch.utils.data.TensorDataset(torch.rand(6, 1, 4, 4))
        print(uq.evaluate(flow, data, evaluations=[uq.evaluations.Density()])["test/bits_per_dim"])
        ```
    """

    name = "density"
    reads = ("bits_per_dim",)


@storable
@settings
class Samples(Question):
    """Samples beside real images. For 2-D data: the density, samples beside real points, and the points' paths.

    Example:
        ```python
        callback = uq.callbacks.Evaluate([uq.evaluations.Samples(count=16)], log_images=True)  # beside a FlowModule
        ```
    """

    count: Count = 32
    temperature: NonNegative = 1.0

    name = "samples"
    reads = ("bits_per_dim",)
    needs_images = True
