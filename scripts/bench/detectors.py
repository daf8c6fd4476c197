"""Five out-of-distribution baselines: fitting them, scoring two sets, and their metrics."""

import torch
from contest import Contest
from torch.utils.data import DataLoader, TensorDataset

import uq_lightning as uq
from uq_lightning.data.image_set import ImageSet
from uq_lightning.models.model import Model

NAMES = ("msp", "max_logit", "energy", "mahalanobis", "knn")


def baselines(bench):
    from pytorch_ood import detector
    from pytorch_ood.metrics import OODMetrics
    from pytorch_ood.utils import extract_features

    count, side = bench.sized(1024, 160), bench.sized(32, 8)
    network = uq.nn.SmallConvNet(bench.sized((32, 64, 128), (4,)), hidden=32).build(10, (3, side, side))
    network = network.to(bench.device).eval()
    train, test, others = (
        TensorDataset(torch.rand(count, 3, side, side) ** power, torch.arange(count) % 10) for power in (1, 1, 1.05)
    )
    encoder = uq.nn.Network(network.body[:-1]).to(bench.device).eval()

    def ours():
        evaluation = uq.evaluations.Unfamiliar(others, reference=train, neighbours=5)
        context = uq.evaluations.EvaluationContext(
            Model.around(network, uq.tasks.Multiclass()), ImageSet.in_memory(test.tensors[0]), resamples=0
        )
        found = evaluation(context).flat("")
        return [found[f"unfamiliar/{name}/auroc"] for name in NAMES]

    def fitted():
        known = extract_features(DataLoader(train, 256), encoder, bench.device)
        by_features = [each.fit_features(*known) for each in (detector.Mahalanobis(encoder), detector.KNN(encoder, 5))]
        return [kind(network) for kind in (detector.MaxSoftmax, detector.MaxLogit, detector.EnergyBased)], by_features

    def measured(score):
        found = [OODMetrics() for _ in NAMES]
        for data, sign in ((test, 0), (others, -1)):
            for images, _ in DataLoader(data, 256):
                for metrics, scores in zip(found, score(images.to(bench.device)), strict=True):
                    metrics.update(scores, torch.full((len(images),), sign))
        return [metrics.compute()["AUROC"] for metrics in found]

    @torch.no_grad()
    def each_by_itself():
        by_logits, by_features = fitted()
        return measured(lambda images: [each(images) for each in (*by_logits, *by_features)])

    @torch.no_grad()
    def sharing_a_pass():
        by_logits, by_features = fitted()

        def score(images):
            logits = network.body[-1](features := encoder(images))
            return [each.predict_logits(logits) for each in by_logits] + [
                each.predict_features(features) for each in by_features
            ]

        return measured(score)

    torch.testing.assert_close(ours(), each_by_itself(), atol=0.01, rtol=0)
    peers = {
        "pytorch-ood's detectors": (each_by_itself, 2),
        "the same, given one pass's logits and features": (sharing_a_pass, 0.8),
    }
    yield Contest(f"Five baselines on {count} images each of training, test and another set", ours, peers, 5)
