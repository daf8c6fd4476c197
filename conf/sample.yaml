defaults:
  - command
  - _self_

checkpoint: ???
count: 64
temperature: 1.0  # scales the latent; below 1 gives cleaner and less varied samples
seed: 0
accelerator: auto

hydra:
  help:
    header: |
      Draw from a trained flow: one PNG for each image, or samples.csv for vectors.

      Examples:
        uq-sample checkpoint=RUN/model.pt
        uq-sample checkpoint=RUN/model.pt count=1000 temperature=0.8 seed=1 output_dir=SAMPLES
