# Predicting the next token of one text. Paths are relative to this file.
#
#   data = tfseq.build("hparams/language_model.yaml")
#   model.fit(data.for_keras("input_ids", "label_ids", "label_weights"))
type: MonoTextData
dataset:
  files: sample/sentences.en   # a path, a glob or a list of them; .gz and the like are unpacked
  vocab_file: sample/vocab.en  # one token a line, without the special ones
  max_seq_length: 100          # longer lines are cut, and counted in data.report()
batch_size: 64
bucket_boundaries: [10, 20, 40]  # lines of like length share a batch, which saves padding
seed: 1
