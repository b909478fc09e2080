# Speech at three speeds, in rooms and with noise, as masked log-mel features. Paths are relative to
# this file. With `splits: [train, dev]` and {split} in the paths, dev is left as it was recorded.
#
#   data = tfseq.build("hparams/augmented_speech.yaml")
#   model.fit(data.for_keras(("speech_values", "speech_mask"), "text_ids"))
type: MultiAlignedData
datasets:
  - data_name: speech
    data_type: audio
    files: sample/speech/wav.scp
    base_dir: sample/speech
    sample_rate: 8000
    speed_factors: [0.9, 1.0, 1.1]  # each epoch draws one for each utterance
  - files: sample/speech/text
    keyed: true
    vocab_file: sample/speech/words.txt
    bos_token: ""
    eos_token: ""
batch_transformations:
  - {type: add_reverb, kwargs: {files: sample/rooms/*.wav, probability: 0.5}}
  - {type: add_noise, kwargs: {files: sample/noises/*.wav, snr_db: [5, 20], probability: 0.5}}
  - {type: log_mel, kwargs: {num_bins: 32}}
  - normalize_features
  - {type: spec_augment, kwargs: {max_frequency_width: 5}}
batching: {type: tokens, max_tokens: {speech: 480000}}  # a minute, at the speeds that are drawn
outputs: [speech_values, speech_length, speech_mask, text_ids, length]
seed: 1
