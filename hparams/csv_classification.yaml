# Two columns of one table: a text and the name of its class. Paths are relative to this file.
# examples/classify_csv.py trains on such a file.
#
#   tfseq vocab hparams/csv_classification.yaml --force    # counts the words, writes vocab_file
#   data = tfseq.build("hparams/csv_classification.yaml")
#   model.fit(data.for_keras("text_ids", "label"))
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
    classes: [negative, positive]  # or classes_file, which the first split writes for the others
outputs: [text_ids, length, label]
seed: 1
