# Translation in batches of about equal size, with few shapes for XLA.
# Paths are relative to this file.
type: PairedTextData
source_dataset: {files: sample/sentences.en, vocab_file: sample/vocab.en, min_seq_length: 1}
target_dataset: {files: sample/sentences.de, vocab_file: sample/vocab.de, min_seq_length: 1}
length_ratio: {min: 0.4, max: 2.5}  # source over target; the rest is seldom a true pair
batching:
  type: tokens
  max_tokens: 4096  # rows times padded length, on each side
  num_shapes: 16    # leave it out for the least padding, if you do not use XLA
seed: 1
