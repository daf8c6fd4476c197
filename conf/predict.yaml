defaults:
  - command
  - _self_
  - inference: default

checkpoint: ???
input: ???  # an image, or a folder that is searched with its subfolders
accelerator: auto

hydra:
  help:
    header: |
      Predict images with a saved model, and say which ones a person should see, in predictions.csv.

      Examples:
        uq-predict checkpoint=RUN/model.pt input=FOLDER output_dir=RESULTS
        uq-predict checkpoint=RUN/model.pt input=photograph.jpg
        uq-predict checkpoint=RUN/model.pt input=FOLDER inference.adaptive=true inference.precision=auto
