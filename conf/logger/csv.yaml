# Log metrics to a CSV file under the run's logs folder.
_target_: lightning.pytorch.loggers.CSVLogger
save_dir: ${output_dir}
name: logs
