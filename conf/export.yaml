defaults:
  - command
  - _self_

checkpoint: ???
input: null  # a folder of images to check the export on; null is the model's own test split
validations: []  # folders of uq-eval on this model; the card lists each as a site, under the folder's name
count: 64  # about how many of them

hydra:
  help:
    header: |
      Write a folder that predicts and decides as the model does, with onnxruntime and without PyTorch.

      Examples:
        uq-export checkpoint=RUN output_dir=EXPORT
        uq-export checkpoint=RUN output_dir=EXPORT input=FOLDER count=500
        uq-export checkpoint=RUN output_dir=EXPORT validations=[NORTH_CLINIC,SOUTH_CLINIC]
