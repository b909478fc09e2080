# A language model on two corpora that share packed rows. Paths are relative to this file.
type: MixedData
mix: examples
builders:
  - type: MonoTextData
    dataset: {files: sample/sentences.en, vocab_file: sample/vocab.en}
  - type: MonoTextData
    dataset: {files: sample/turns.en, vocab_file: sample/vocab.en}  # the same ids in both
weigh_by: tokens
weights: [0.8, 0.2]
epoch_size: 10000   # tokens; by default, as many as the builders have together
batching: {type: packed, length: 64}
batch_size: 8
outputs: [input_ids, label_ids, label_weights, segment_ids, positions, builder_id]
seed: 1
