# Log metrics and charts to Weights & Biases.
_target_: uq_lightning.training.WeightsAndBiases
save_dir: ${output_dir}
project: uq-lightning
entity: null
name: null
group: ${sweep_name:}  # the sweep's folder; null outside a sweep
offline: false
images: false  # upload pictures of the data, and a flow's samples
model: false  # upload model.pt as an artifact
