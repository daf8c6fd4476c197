# AdamW: Adam with decoupled weight decay.
_target_: torch.optim.AdamW
_partial_: true
lr: 1.0e-3
weight_decay: 0.01
