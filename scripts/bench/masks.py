"""The metrics of masks. Run by itself, it prints the peak memory of one side on so many images."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch
from contest import Contest
from torch.nn import functional as F

import uq_lightning as uq
from uq_lightning.data.gathering import measured
from uq_lightning.data.image_set import Batch
from uq_lightning.evaluations.recording import Recording
from uq_lightning.metrics.pixels import binned_error
from uq_lightning.models.model import Model

CLASSES = 19


def frame(size, device):
    """Logits of a road scene's kind: regions of one class, of which most pixels are sure and some are not."""
    torch.manual_seed(0)
    labels = F.interpolate(torch.randint(CLASSES, (1, 1, 16, 32)).float(), size)[:, 0].long()
    logits = F.interpolate(2 * torch.randn(1, CLASSES, size[0] // 8, size[1] // 8), size, mode="bilinear")
    return logits.scatter_add_(1, labels[:, None], torch.full((1, 1, *size), 6.0)).to(device), labels.to(device)


def ours(logits, labels, count):
    """As a callback takes a step's outputs. It also has Dice, each class's ECE and the Brier score by then."""
    model = Model.around(uq.nn.Normalised(torch.nn.Identity(), task=(task := uq.tasks.Segmentation())), task)
    recording = Recording(model)
    for number in range(count):
        batch = Batch(logits[:, :1], labels, torch.tensor([number]))
        recording.add(batch, measured(partial(model.measure, outputs=logits), batch))
    record = recording.context(shared=False).predictions
    found = record.task.validation_metrics(record)
    return found["miou"], binned_error(record.top.sum(1)), found["nll"]


def torchmetrics(logits, labels, count):
    from torchmetrics import classification

    kinds = (classification.MulticlassJaccardIndex, classification.MulticlassCalibrationError)
    iou, ece = (kind(CLASSES, validate_args=False).to(logits.device) for kind in kinds)
    losses = []
    for _ in range(count):
        iou.update(logits.max(1).indices, labels)  # several times as fast as its own argmax
        ece.update(logits.softmax(1), labels)
        losses.append(F.cross_entropy(logits, labels))
    return iou.compute().item(), ece.compute().item(), torch.stack(losses).mean().item()


def torch_uncertainty(logits, labels, count, share=None):
    """As its SegmentationRoutine does, which by default takes a `share` of 1% of the pixels for the ECE."""
    from torch_uncertainty import metrics

    iou = metrics.SegmentationMetric(metrics.MeanIntersectionOverUnion(num_classes=CLASSES))
    nll = metrics.SegmentationMetric(metrics.CategoricalNLL())
    ece = metrics.CalibrationError(task="multiclass", num_classes=CLASSES, num_bins=15)
    sides = [each.to(logits.device) for each in (iou, metrics.SegmentationMetric(ece, subsampling_rate=share), nll)]
    for _ in range(count):
        probs = logits.softmax(1)
        for side in sides:
            side.update(probs, labels)
    return tuple(side.compute().item() for side in sides)


SIDES = {"ours": ours, "torchmetrics": torchmetrics, "torch-uncertainty": torch_uncertainty}


def metrics(bench):
    size, count = bench.sized((1024, 2048), (64, 128)), bench.sized(4, 1)
    given = frame(size, bench.device)
    for side in (torchmetrics, torch_uncertainty):
        torch.testing.assert_close(ours(*given, 1), side(*given, 1), atol=2e-3, rtol=0)
    peers = {name: (partial(side, *given, count), 2) for name, side in SIDES.items() if side is not ours}
    peers["torch-uncertainty, with the ECE of 1% of the pixels"] = partial(torch_uncertainty, *given, count, 0.01), 1
    memory = "" if bench.is_quick else "; ".join(_memory(name, count) for name in SIDES)
    work = f"Mean IoU, ECE and NLL of {count} outputs of {size[0]} × {size[1]} × {CLASSES}"
    yield Contest(work, partial(ours, *given, count), peers, 5, note=lambda: memory)


def _memory(name, count):
    commands = ([sys.executable, __file__, name, str(each)] for each in (count, 10 * count))
    few, many = (subprocess.check_output(command, text=True).strip() for command in commands)
    return f"{name} {few} GB, and {many} GB for ten times the images"


if __name__ == "__main__":
    SIDES[sys.argv[1]](*frame((1024, 2048), "cpu"), int(sys.argv[2]))
    # Linux only. getrusage would give the peak of the parent, which a child inherits.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text(encoding="utf-8"))
    print(f"{int(peak[1]) * 1024 / 1e9:.2f}")
