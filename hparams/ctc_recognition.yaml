# Log-mel features and transcripts for CTC, from two Kaldi data folders. Paths are relative to this
# file. examples/recogniser.py trains on it.
#
#   splits = tfseq.build_splits("hparams/ctc_recognition.yaml")
#   model.fit(splits["train"].for_keras(("speech_values", "speech_mask"), ("text_ids", "length")))
type: MultiAlignedData
splits: [train, test]
datasets:
  - data_name: speech
    data_type: audio
    files: sample/speech/{split}/wav.scp
    base_dir: sample/speech  # where the list's relative paths start
    sample_rate: 8000  # 16000, unless it is telephone speech
    channels: 1
    convert: true
    speed_factors: [0.9, 1.0, 1.1]
  - files: sample/speech/{split}/text
    keyed: true
    tokenizer: bytes  # its id 0 is only padding, so that can be CTC's blank
    bos_token: ""
    eos_token: ""
batch_transformations:
  - {type: log_mel, kwargs: {num_bins: 32}}
  - normalize_features
  - {type: spec_augment, kwargs: {max_frequency_width: 5}}
ctc_filter: {subsampling: 2}  # the model's
batching: {type: tokens, max_seconds: 8}  # for a few minutes of speech; hours of it want 100 or more
outputs: [speech_values, speech_mask, text_ids, length]
seed: 1
