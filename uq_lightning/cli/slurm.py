"""What a job learns from Slurm, and asks of it."""

import os
import re
import shutil
import subprocess
import sys
import time


def tasks() -> int:
    """How many copies of this command `srun` has started. A shell of `srun --pty` counts as one."""
    return 1 if "SLURM_PTY_PORT" in os.environ else int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def place() -> dict[str, str]:
    """This task's place among them, as the variables that torchrun would set."""
    from lightning.pytorch.plugins.environments import SLURMEnvironment

    given = os.environ
    # Jobs and steps may share a node, so each gets a port of its own, below those that Linux hands out.
    port = 15_000 + (97 * int(given["SLURM_JOB_ID"]) + int(given["SLURM_STEP_ID"])) % 15_000
    return {
        "RANK": given["SLURM_PROCID"],
        "LOCAL_RANK": given["SLURM_LOCALID"],
        "NODE_RANK": given["SLURM_NODEID"],
        "WORLD_SIZE": str(tasks()),
        "LOCAL_WORLD_SIZE": given["SLURM_STEP_TASKS_PER_NODE"].removesuffix(f"(x{given['SLURM_STEP_NUM_NODES']})"),
        "MASTER_ADDR": given.get("MASTER_ADDR")
        or SLURMEnvironment.resolve_root_node_address(given["SLURM_STEP_NODELIST"]),
        "MASTER_PORT": given.get("MASTER_PORT") or str(port),
    }


def _job() -> str | None:
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):  # one job's own id is the array's, and would name them all
        return f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def in_grace_time() -> bool:
    """Whether the job has been chosen for preemption, may be requeued, and has been left running for now.

    Slurm requeues it only if it is still running when that time is over. One that ends sooner has simply failed.
    """
    if not ((job := _job()) and shutil.which("scontrol")):
        return False
    shown = subprocess.run(["scontrol", "show", "job", job], capture_output=True, text=True, check=False).stdout
    return all(re.search(field, shown) for field in (r"\sPreemptTime=\d", r"\sJobState=RUNNING\s", r"\sRequeue=1\s"))


def requeue(progressed: bool) -> None:
    """Put the job back in the queue, unless it saved nothing new, and so would only do the same again."""
    if not (job := _job()):
        return
    if int(os.environ.get("RANK", 0)):
        time.sleep(60)  # the first task asks, which ends this one, unless it is stuck waiting for the others
    if not progressed:
        print("Not requeued: the job saved no new checkpoint in its time. Ask for more.", file=sys.stderr)
    else:
        print(f"Requeueing job {job}.", file=sys.stderr, flush=True)
        subprocess.run(["scontrol", "requeue", job], check=False)  # it prints its own refusal
