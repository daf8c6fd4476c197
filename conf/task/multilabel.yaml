# @package _global_
# Several findings for each image: a column for each, or one column of names, joined or as a list.
task:
  _target_: uq_lightning.tasks.Multilabel
  names: []  # the findings to learn; empty is all that the data has
  uncertain: mask  # what -1 stands for: mask, negative or positive
  empty: null  # likewise for an empty cell; it must be given if there are any
  onsets: {}  # for a column of grades, the lowest that counts: +task.onsets.grade=2
  separator: null  # what joins a cell's names, such as space; it must be given where the column leaves a doubt
