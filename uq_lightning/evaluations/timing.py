"""How long a prediction takes."""

import time

from uq_lightning.core.settings import Count, settings, storable
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.evaluations.section import Metric, ReportSection


@storable
@settings
class Timing:
    """The wall time of predicting an image with all of its draws, in batches, as the fastest of `repeats`.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        data = torch.utils.data.TensorDataset(torch.rand(6, 3, 8, 8), torch.arange(6) % 3)
        print(uq.evaluate(network, data, evaluations=[uq.evaluations.Timing()])["test/prediction_milliseconds"])
        ```
    """

    max_images: Count | None = 256
    repeats: Count = 3

    reads = ()

    def __call__(self, context: EvaluationContext) -> ReportSection:
        images, seconds = context.images.sample(self.max_images), []
        for _ in range(self.repeats):
            start = time.perf_counter()
            context.model.predict_raw(images)  # on each process alone
            seconds.append(time.perf_counter() - start)
        section = ReportSection("Speed")
        metric = Metric(1000 * min(seconds) / len(images), format=".3g")
        section.add("prediction_milliseconds", metric, context.title("prediction_milliseconds"))
        return section
