# How uq-eval, uq-monitor and uq-compare read a table of any model's predictions.
label_column: null  # the header of the true labels, where several could be or none is recognised
probability_column: null  # without p_<class> headers: that of the disease, or a list with each class's
logit_column: null  # likewise, for log-odds or logits
image_column: null  # the header of each row's id; null recognises id, image, file and the like
patient_column: null  # null recognises patient, subject, mrn and the like; id, if an id is a patient's
patient_pattern: null  # in its place: a regular expression that finds the patient in an id
patient_case: null  # matters or ignored: whether ids that differ only in letter case are two patients or one
independent: false  # each row stands alone, whatever its id and its other columns suggest
time_column: null  # null recognises time, date, exam_date and the like; none keeps the rows in their own order
time_format: null  # as for strptime, where a spelling has several meanings: %d/%m/%Y
sheet: null  # of a workbook: the sheet to read, or a list; null reads all that have the table's header
encoding: utf-8
classes:  # the table's columns give them and their order
  _target_: uq_lightning.data.Classes
  names: []
  ordered: false
  onsets: []
