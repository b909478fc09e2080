# A language model on two corpora. Each batch comes from one; `builder_id` says which.
# Paths are relative to this file.
type: MixedData
builders:
  - type: MonoTextData
    dataset: {files: sample/sentences.en, vocab_file: sample/vocab.en}
    batching: {type: tokens, max_tokens: 2048}
  - type: MonoTextData
    dataset: {files: sample/turns.en, vocab_file: sample/vocab.en}  # the same ids in both
    batching: {type: tokens, max_tokens: 2048}
weights: [3, 1]          # shares of the batches; or `temperature: 2` to even out the sizes
batches_per_epoch: 100   # by default, as many as one pass over each makes
outputs: [input_ids, label_ids, label_weights, builder_id]
seed: 1                  # also gives a seed to each builder that has none
