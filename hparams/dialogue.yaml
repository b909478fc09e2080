# Several turns of a conversation, and the reply to them. Paths are relative to this file.
type: PairedTextData
source_dataset:
  files: sample/turns.en
  vocab_file: sample/vocab.en
  variable_utterance: true  # ids have the shape [rows, utterances, steps]
  utterance_delimiter: "|||"
  max_utterance_cnt: 5      # the first five are kept
target_dataset:
  files: sample/sentences.en
  vocab_share: true
batch_size: 32
seed: 1
