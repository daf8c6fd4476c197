defaults:
  - command
  - _self_
  - inference: default

checkpoint: ???
input: ???  # an image, or a folder that is searched with its subfolders; for a flow of points, a table or .npy file
decimal: null  # a table of points' decimal mark, where 1,234 could be read in both ways
accelerator: auto

# Whose images these are. Without these settings they are grouped as in training, or by what their paths or DICOM say.
table: null  # a row for each image, with its patient and eye
image_column: null
patient_column: null
patient_pattern: null  # a regular expression that finds the patient in an image's path
patient_case: null  # matters or ignored: whether ids that differ only in letter case are two patients or one
independent: false  # each image stands alone, whatever its path suggests
encoding: utf-8
sheet: null

hydra:
  help:
    header: |
      Predict images with a saved model, and say which ones a person should see, in predictions.csv.

      Examples:
        uq-predict checkpoint=RUN/model.pt input=FOLDER output_dir=RESULTS
        uq-predict checkpoint=RUN/model.pt input=FOLDER table=FILE     with a screening rule, also patients.csv
        uq-predict checkpoint=RUN/model.pt input=photograph.jpg
        uq-predict checkpoint=RUN/model.pt input=FOLDER inference.adaptive=true inference.precision=auto
