"""Twenty SIGKILLs, over the three modules on one and two processes. Each run must end as an uninterrupted one does.

Usage: python scripts/studies/kills.py FOLDER
"""

import os
import random
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import filelock
import torch
from runs import figures, print_table

COMMON = ("trainer.accelerator=cpu", "trainer.max_steps=120", "trainer.val_check_interval=6", "callbacks=[]")
COMMON += ("evaluations=[]", "predictor=one_pass")
KILLS = {("Classifier", 1): 4, ("Classifier", 2): 3, ("Heat", 1): 3, ("Heat", 2): 3, ("Flow", 1): 4, ("Flow", 2): 3}


def modules(folder):
    teacher = f"checkpoint={folder / 'Classifier-1' / 'model.pt'}"
    return {
        "Classifier": ("experiment=digits", "network.dropout=0.2"),
        "Heat": ("experiment=digits_heat", teacher, "model.loss.steps=3", "model.loss.factor=0.1"),
        "Flow": ("experiment=digits_flow", "network.hidden=[32]"),
    }


def kill(run, settings, delay):
    """Start the job, and kill all its processes `delay` seconds into its work; with None, while it saves."""
    started = time.time()
    line = [Path(sys.executable).with_name("uq-train"), *settings, f"output_dir={run}"]
    job = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True)

    def wait_for(pattern):
        while job.poll() is None:
            with suppress(FileNotFoundError):
                if any(path.stat().st_mtime > started for path in run.glob(pattern)):
                    return
            time.sleep(0.0005)
        raise RuntimeError(f"The job ended before it could be killed: {job.stdout.read()}")

    wait_for("checkpoints/.*.partial" if delay is None else "checkpoints/last.ckpt")
    time.sleep(delay or 0)
    os.killpg(job.pid, signal.SIGKILL)
    output = job.communicate()[0]
    with filelock.FileLock(run / ".lock"):  # free once every process has gone
        return re.findall(r"Resuming at step (\d+)", output), any(run.glob("checkpoints/.*.partial"))


def main(folder):
    rows, moments = [], random.Random(0)
    for (name, devices), count in KILLS.items():
        job, whole = (*COMMON, *modules(folder)[name], f"trainer.devices={devices}"), folder / f"{name}-{devices}"
        expected, killed = figures("uq-train", whole, *job), whole.with_name(f"{whole.name}-killed")
        delays = [moments.uniform(0, expected["run/training_seconds"] / count) for _ in range(count - 1)]
        steps, cut = zip(*(kill(killed, job, delay) for delay in moments.sample([*delays, None], count)), strict=True)
        found = figures("uq-train", killed, *job)
        weights = (torch.load(run / "model.pt")["weights"] for run in (whole, killed))
        torch.testing.assert_close(*weights, atol=0, rtol=0)
        assert found | {"run/training_seconds": 0} == expected | {"run/training_seconds": 0}
        resumed = ", ".join(step for each in steps for step in each)
        rows.append({"Run": whole.name, "Kills": count, "While saving": sum(cut), "Killed after resuming at": resumed})
    print_table(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
