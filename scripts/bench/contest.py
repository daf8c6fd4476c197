"""Interleaved timing."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

TINY = ("network.name=test_resnet", "network.pretrained=false", "preprocessing.size=32")  # for --quick


class Seconds(float):
    """Returned by work that times itself, to leave out its set-up."""


@dataclass
class Contest:
    """`peers` gives each one's work, and the least that its time over ours should be. `note` is called last."""

    work: str
    ours: Callable
    peers: dict[str, tuple[Callable, float]]
    rounds: int = 7
    warm_up: bool = True
    note: Callable[[], str] = str


@dataclass
class Bench:
    device: torch.device
    folder: Path
    photographs: Path | None
    is_quick: bool = False
    mnist: Path | None = None
    flow: Path | None = None
    classifier: Path | None = None

    def sized(self, full, quick):
        return quick if self.is_quick else full

    def run(self, command, *settings):
        subprocess.run([Path(sys.executable).with_name(command), *settings], check=True, stdout=subprocess.DEVNULL)

    def train(self, *settings):
        """The folder of a new run of `uq-train`, and its figures."""
        run = self.folder / f"run{time.time_ns()}"
        common = (f"trainer.accelerator={self.device.type}", "trainer.val_check_interval=1.0", "callbacks=[]")
        self.run("uq-train", *common, "evaluations=[]", f"cache={self.folder}/cache", f"output_dir={run}", *settings)
        return run, json.loads((run / "metrics.json").read_text(encoding="utf-8"))


def timed(work, device):
    def now():
        torch.get_device_module(device).synchronize()
        return time.perf_counter()

    start, result = now(), work()
    return result if isinstance(result, Seconds) else now() - start


def measure(contest, device):
    """Each round runs every side once, and the next reverses their order. A ratio is taken within a round."""
    sides = [contest.ours, *(work for work, _ in contest.peers.values())]
    for work in sides * contest.warm_up:
        work()
    times = [[] for _ in sides]
    for number in range(contest.rounds):
        for work, own in list(zip(sides, times, strict=True))[:: (-1) ** number]:
            own.append(timed(work, device))
    rows = []
    for (peer, (_, target)), theirs in zip(contest.peers.items(), times[1:], strict=True):
        ratio = spread([other / own for own, other in zip(times[0], theirs, strict=True)])
        figures = {"ours": spread(times[0]), "theirs": spread(theirs), "ratio": ratio, "rounds": contest.rounds}
        verdict = {"target": target, "met": ratio["median"] >= target, "note": contest.note()}
        rows.append({"work": contest.work, "peer": peer} | figures | verdict)
    return rows


def spread(values):
    return {"median": statistics.median(values), "least": min(values), "most": max(values)}
