# Two columns of one table: a text and the name of its class. Paths are relative to this file.
# examples/classify_csv.py trains on such a file.
#
#   tfseq vocab hparams/csv_classification.yaml --force    # writes vocab_file from train's words
#   splits = tfseq.build_splits("hparams/csv_classification.yaml")
#   train, val = (splits[name].for_keras("text_ids", "label") for name in ("train", "val"))
#   model.fit(train, validation_data=val)
type: MultiAlignedData
datasets:
  - files: sample/reviews.csv  # or .tsv, .jsonl, .parquet, .arrow
    column: review
    vocab_file: sample/reviews.vocab
    lowercase: true
    delimiter: null  # any whitespace
    max_seq_length: 200
  - data_name: label
    data_type: label
    files: sample/reviews.csv
    column: sentiment
    classes: [negative, positive]  # or classes_file, which is written from train's labels
splits: {train: 0.6, val: 0.2, test: 0.2}
stratify_by: label  # leave this out if the table will grow
outputs: [text_ids, length, label]
seed: 1
