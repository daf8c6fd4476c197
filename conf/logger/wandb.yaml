# Log metrics and charts to Weights & Biases.
_target_: uq_lightning.training.WeightsAndBiases
save_dir: ${output_dir}
project: uq-lightning
entity: null
name: ${job_name:${oc.select:name,null}}  # `name`, then what the sweep varies; with neither, W&B makes one up
job_type: ${hydra:runtime.choices.model}
tags: ${chosen:experiment,task,network,data}
group: ${sweep_name:}  # the sweep's folder; null outside a sweep
offline: false
images: false  # upload pictures of the data, and a flow's samples
model: false  # upload model.pt as an artifact
