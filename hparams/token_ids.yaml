# A corpus that is already token ids, read in place. Paths are relative to this file.
#
#   data = tfseq.build("hparams/token_ids.yaml")
#   inputs = ("input_ids", "segment_ids", "positions")
#   model.fit(data.for_keras(inputs, "label_ids", "label_weights"))
type: MultiAlignedData
datasets:
  - data_type: token_ids
    files: sample/tokens.bin  # or Megatron's .bin with its .idx, .npy, Parquet, Arrow, JSON Lines
    dtype: uint16  # only for a file of nothing but ids, as nanoGPT writes it
    vocab_size: 19  # or the 'tokenizer' that made the ids
    split_at_id: 2  # the id that ends a document
batching:
  type: packed
  length: 8
  split: true  # a document runs on in the next row
batch_size: 2  # rows
shuffle_chunks: true
outputs: [input_ids, label_ids, label_weights, segment_ids, positions]
seed: 1
