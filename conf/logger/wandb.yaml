_target_: lightning.pytorch.loggers.WandbLogger
save_dir: ${output_dir}
project: uq-lightning
entity: null
name: null
group: null
offline: false
