# Words with a tag for each, from a CoNLL file. Paths are relative to this file.
# examples/tagging.py trains on such batches, and `tfseq peek` shows which tokens carry a tag.
#
#   data = tfseq.build("hparams/tagging.yaml")
#   model.fit(data.for_keras("text_ids", "tag_ids", "tag_weights"))
type: MultiAlignedData
datasets:
  - data_type: tags
    files: sample/entities.conll  # or CoNLL-U; or lists in .jsonl, .parquet, .arrow
    column: [tokens, tags]  # in CoNLL, the first and the last; in CoNLL-U, form and upos
    tokenizer: bytes  # or a model, as google-bert/bert-base-cased; or vocab_file for whole words
    classes: [O, B-PER, I-PER, B-LOC, I-LOC]  # or classes_file, which is written from train's tags
    tag_subwords: first  # or all
    max_seq_length: 126  # a longer text becomes several windows
    window_overlap: 32
batch_size: 32
outputs: [text_ids, mask, tag_ids, tag_weights, word_ids, example_id]
seed: 1
