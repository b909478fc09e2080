# Several examples a row, so that next to nothing is padding. Paths are relative to this file.
#
#   data = tfseq.build("hparams/packed_language_model.yaml")
#   inputs = ("input_ids", "segment_ids", "positions")
#   model.fit(data.for_keras(inputs, "label_ids", "label_weights"))
type: MonoTextData
dataset: {files: sample/sentences.en, vocab_file: sample/vocab.en}
batching:
  type: packed
  length: 256
  split: false  # true lets an example run on in the next row
batch_size: 16  # rows
seed: 1
