# Submit each job of a sweep to Slurm.
# One task for each device, as the trainer's settings say. submitit_slurm's other keys, such as partition, stay open.
defaults: [submitit_slurm, _self_]
nodes: ${trainer.num_nodes}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${gpus:${trainer.accelerator},${trainer.devices},${.gpus_per_task}}
cpus_per_task: 4
timeout_min: 240
signal_delay_s: 300  # before the time limit; enough to finish a step or a validation, and to save
max_num_timeout: 3  # only for a warning that comes before the job has begun; after that the job requeues itself
additional_parameters:
  requeue: true
setup:
  - export SLURM_KILL_BAD_EXIT=1  # a task that fails ends the others
  - export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK  # srun of Slurm 22.05 does not inherit it
  - unset SLURM_PTY_PORT  # inherited, if the sweep is submitted from an interactive job
