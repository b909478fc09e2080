# One number a line, such as scores to evaluate against. Paths are relative to this file.
type: ScalarData
dataset:
  files: sample/labels.txt
  data_type: float
  data_name: score  # the batch key
shuffle: false
