#!/usr/bin/env bash
# Usage, with uq-train on the PATH:
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 scripts/train.sbatch experiment=cifar10 output_dir=RUN
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

unset SLURM_PTY_PORT  # inherited, if this is submitted from an interactive job

# A requeued job must find its folder again, so the default is named after the job and not the time.
exec srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" uq-train \
    output_dir="outputs/slurm_$SLURM_JOB_ID" \
    trainer.num_nodes="$SLURM_JOB_NUM_NODES" trainer.devices="$SLURM_NTASKS_PER_NODE" "$@"
