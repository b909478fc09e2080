# BERT's masking, drawn afresh in every epoch. Paths are relative to this file.
#
#   data = tfseq.build("hparams/masked_language_model.yaml")
#   model.fit(data.for_keras("text_ids", "mlm_labels", "mlm_weights"))
type: MonoTextData
dataset:
  files: sample/sentences.en
  vocab_file: sample/vocab.en  # it has to list the mask token
batch_transformations:
  - type: masked_lm
    kwargs: {rate: 0.15, mask_token: <MASK>}  # with a tokenizer, whole_words: true masks by word
seed: 1  # repeats the masks as well as the order
