# T5's span corruption, drawn afresh in every epoch. Paths are relative to this file.
#
#   data = tfseq.build("hparams/span_corruption.yaml")
#   inputs = ("source_text_ids", "target_input_ids")
#   model.fit(data.for_keras(inputs, "target_label_ids", "target_label_weights"))
type: MonoTextData
dataset:
  files: sample/sentences.en
  data_name: source
  # For T5 itself, name google-t5/t5-small here, and leave out sentinel_ids.
  tokenizer: bytes
  bos_token: ""
span_corruption:
  noise_density: 0.15
  mean_span_length: 3
  sentinel_ids: [261, 360]  # the first and the last; these come after the 261 ids of bytes
batching:
  type: packed
  split: true  # the texts are joined, and each row is corrupted as one
  length: 32  # of the inputs. T5 has 512, which takes 568 tokens and gives targets of 114
batch_size: 16  # rows
outputs: [source_text_ids, source_mask, target_input_ids, target_label_ids, target_label_weights]
seed: 1  # repeats the spans as well as the order
