# Several examples a row, so that next to nothing is padding. Paths are relative to this file.
# examples/packed_language_model.py trains on such batches.
#
#   data = tfseq.build("hparams/packed_language_model.yaml")
#   inputs = ("input_ids", "segment_ids", "positions")
#   model.fit(data.for_keras(inputs, "label_ids", "label_weights"))
type: MonoTextData
dataset:
  files: sample/sentences.en
  tokenizer: bytes  # or the path of a SentencePiece model or a tokenizer.json
batching:
  type: packed
  length: 256
  split: false  # true lets an example run on in the next row
batch_size: 16  # rows
seed: 1
