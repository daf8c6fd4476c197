# Arguments of Lightning's Trainer. Others can be added with +trainer.name=value.
accelerator: auto  # cpu or gpu
devices: 1  # more than one is DDP
num_nodes: 1
precision: 32-true  # bf16-mixed, 16-mixed, or auto: bf16-mixed where the hardware has it. See also inference.precision.
max_steps: 500
val_check_interval: 0.1  # a share of max_steps, or a whole number of steps
log_every_n_steps: 10
accumulate_grad_batches: 1
gradient_clip_val: null
