# A text and a class for each of its lines. Paths are relative to this file.
#
#   data = tfseq.build("hparams/classification.yaml")
#   model.fit(data.for_keras("sentence_text_ids", "label"))
type: MultiAlignedData
datasets:
  - data_name: sentence
    files: sample/sentences.en
    vocab_file: sample/vocab.en
    bos_token: ""  # a classifier needs no markers
    eos_token: ""
  - data_name: label
    data_type: int  # float for regression
    files: sample/labels.txt
outputs: [sentence_text_ids, sentence_length, label]  # other keys are never computed
batch_size: 32
seed: 1
