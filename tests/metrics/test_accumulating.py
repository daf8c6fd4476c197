import pytest
import torch
from stock import Stock, by_hand, examples, loader, network, validated
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy

import uq_lightning as uq
from uq_lightning.metrics import CalibrationError, RiskCoverageArea


def expected(logits, labels):
    first, second = logits.softmax(1).topk(2).values.T
    wrong = (logits.argmax(1) != labels)[(second - first).argsort()].double()
    return {
        "ece": by_hand(logits, labels)["val/ece"],
        "one_bin": abs(first.mean() - 1 + wrong.mean()).item(),
        "aurc": (wrong.cumsum(0) / torch.arange(1, len(wrong) + 1)).mean().item(),
        "accuracy": 1 - wrong.mean().item(),
    }


def collection():
    own = {"ece": CalibrationError(), "one_bin": CalibrationError(1), "aurc": RiskCoverageArea()}
    return MetricCollection(own | {"accuracy": MulticlassAccuracy(3, average="micro")})


def test_a_collection_computes_over_all_batches_and_forgets_them_at_a_reset():
    metrics = collection()
    for _ in range(2):
        logits, labels = torch.randn(50, 3), torch.randint(3, (50,))
        for rows in torch.arange(50).split(16):
            metrics.update(logits[rows].softmax(1), labels[rows])
        found = {name: value.item() for name, value in metrics.compute().items()}
        assert found == pytest.approx(expected(logits, labels), abs=1e-6)
        metrics.reset()


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_lightning_logs_them(precision):
    class Logging(Stock):
        def validation_step(self, batch, batch_idx):
            self.metrics(self(batch[0]).softmax(1), batch[1])
            self.log_dict(self.metrics)

    module, (images, labels) = Logging(), examples()
    module.metrics = collection()
    found, gap = validated(module, loader(), precision=precision), 1e-6 if precision == "32-true" else 0.05
    assert found == pytest.approx(expected(network().eval()(images).detach(), labels), abs=gap)


def test_one_column_is_the_probability_of_class_1():
    assert CalibrationError()(torch.tensor([0.05, 1.0]), torch.tensor([0, 0])) == pytest.approx(0.475)


def test_the_area_takes_an_uncertainty_of_ones_own():
    probs, labels = torch.tensor([[0.9, 0.1], [0.4, 0.6]]), torch.tensor([0, 0])
    assert RiskCoverageArea()(probs, labels, uncertainty=torch.tensor([1.0, 0.0])) == (1 + 1 / 2) / 2


@pytest.mark.parametrize("metric", [CalibrationError, RiskCoverageArea])
def test_logits_are_refused(metric):
    for logits in (torch.randn(9, 3), 5 * torch.randn(9)):
        with pytest.raises(uq.InputError, match="Are these logits"):
            metric().update(logits, torch.zeros(9))
