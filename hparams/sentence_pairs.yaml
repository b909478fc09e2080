# Two texts in one row, and the name of their class. Paths are relative to this file.
#
#   data = tfseq.build("hparams/sentence_pairs.yaml")
#   model.fit(data.for_keras(("text_ids", "token_type_ids", "mask"), "label"))
type: MultiAlignedData
datasets:
  - files: sample/entailment.csv  # or .tsv, .jsonl, .parquet, .arrow
    column: [premise, hypothesis]
    tokenizer: bytes  # or a model, as google-bert/bert-base-uncased, whose template is then used
    max_seq_length: 125  # for both texts together; the longer one is cut first
  - data_name: label
    data_type: label
    files: sample/entailment.csv
    column: relation
    classes: [entailment, neutral, contradiction]
batch_size: 32
outputs: [text_ids, token_type_ids, mask, label]
seed: 1
