# The data of translate.py: train, val and test from two files that are aligned by line.
type: PairedTextData
splits: {train: 0.8, val: 0.1, test: 0.1}  # by a hash of the source, so its duplicates stay together
source_dataset:
  files: source.txt
  tokenizer: subwords.model  # build_vocab trains it on both sides of train
  max_seq_length: 100
  length_filter_mode: discard  # half a sentence makes a wrong pair; val and test cut it instead
target_dataset:
  files: target.txt
  vocab_share: true
  max_seq_length: 100
  length_filter_mode: discard
batching: {type: tokens, max_tokens: 512}
seed: 0
split_overrides:
  val:
    max_dataset_size: 2000
  test:
    max_dataset_size: 2000
    batching: {max_tokens: 2048}
    target_dataset: {max_seq_length: null}  # translations are compared with whole references
