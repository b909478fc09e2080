# Augmented log-mel features and transcripts from a Kaldi data folder. Paths are relative to this
# file. With `splits: [train, dev]` and {split} in the paths, dev gets no spec_augment.
#
#   data = tfseq.build("hparams/speech_recognition.yaml")
#   model.fit(data.for_keras(("speech_values", "speech_mask"), "text_ids"))
type: MultiAlignedData
datasets:
  - data_name: speech
    data_type: audio
    files: sample/speech/wav.scp  # or a glob such as "recordings/*.flac"
    base_dir: sample/speech  # where the list's relative paths start
    sample_rate: 8000
  - files: sample/speech/text
    keyed: true  # each line starts with its utterance's key
    vocab_file: sample/speech/words.txt
    bos_token: ""
    eos_token: ""
batch_transformations:
  - {type: log_mel, kwargs: {num_bins: 32}}
  - normalize_features
  - {type: spec_augment, kwargs: {max_frequency_width: 5}}
batching: {type: tokens, max_tokens: {speech: 480000}}  # a minute of padded samples
outputs: [speech_values, speech_length, speech_mask, text_ids, length]
seed: 1
