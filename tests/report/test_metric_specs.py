"""What is read from the declarations of metrics, also for a task of the user's."""

import numpy as np
import pytest
import torch
from scipy.stats import ttest_rel

import uq_lightning as uq
from uq_lightning.report.comparison import Comparison
from uq_lightning.report.runs import find_runs
from uq_lightning.tasks.known import higher_is_better


class Angle(uq.tasks.Task):
    """Its table has the columns of a regressor's."""

    size = 1
    columns = ("prediction", "uncertainty")
    metrics = {  # noqa: RUF012
        "closeness": uq.tasks.MetricSpec("closeness", True, lambda record: np.cos(record.prediction - record.labels))
    }

    def encode(self, labels):
        return np.array(labels, float)

    def loss(self, outputs, targets, smoothing=0.0):
        return -(outputs[:, 0] - targets).cos().mean()

    def summarise(self, predictor, draws):
        return {"prediction": draws[..., 0].mean(1), "uncertainty": draws[..., 0].mean(1).abs()}


@pytest.mark.parametrize(
    ("key", "higher"),
    [
        ("val/tta_accuracy", True),
        ("val/auc_onset1_one_pass", True),
        ("val/certified_accuracy@0.25", True),
        ("val/glaucoma/nll", False),  # which has `auc` in its name
        ("val/tta_aurc/dataloader_idx_1", False),
        ("val/mae_gain", None),
        ("val/set_coverage", None),
        ("val/closeness", True),
    ],
)
def test_the_direction_of_a_logged_key(key, higher):
    assert higher_is_better(key) is higher


def test_a_users_task_is_compared_by_its_own_metrics(tmp_path):
    random = np.random.default_rng(0)
    labels, outputs = random.random(60), random.random((2, 60))
    for number, own in enumerate(outputs):
        data = torch.utils.data.TensorDataset(torch.tensor(own).float().view(-1, 1, 1, 1), torch.tensor(labels))
        uq.evaluate(torch.nn.Flatten(), data, tmp_path / str(number), task=Angle())
    comparison, (first, second) = Comparison(find_runs([tmp_path])), np.cos(outputs - labels)
    assert comparison.shown == ["test/closeness"]
    ((_, _, key, metric, _),) = comparison.paired.differences
    assert (key, metric.value) == ("test/closeness", pytest.approx((second - first).mean(), abs=1e-6))
    assert metric.interval == pytest.approx(tuple(ttest_rel(second, first).confidence_interval()), abs=0.002)
