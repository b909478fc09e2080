# Two texts, aligned by line. Paths are relative to this file. For several splits, add
# `splits: [train, val, test]`, write paths such as data/{split}.en, and call tfseq.build_splits.
#
#   data = tfseq.build("hparams/translation.yaml")
#   inputs = ("source_text_ids", "target_input_ids")
#   model.fit(data.for_keras(inputs, "target_label_ids", "target_label_weights"))
type: PairedTextData
source_dataset:
  files: sample/sentences.en
  vocab_file: sample/vocab.en
  max_seq_length: 80
  length_filter_mode: discard  # half a sentence makes a wrong pair, so drop it whole
target_dataset:
  files: sample/sentences.de
  vocab_file: sample/vocab.de  # or vocab_share: true
  max_seq_length: 80
  length_filter_mode: discard
bucket_boundaries: [10, 20, 40]      # by the longer side
bucket_batch_sizes: [256, 128, 64, 32]  # fewer rows where they are longer
seed: 1
