# Waveforms and transcripts from Common Voice. Paths are relative to this file.
# speech_recognition.yaml shows how to add features and augmentation.
type: MultiAlignedData
datasets:
  - data_name: speech
    data_type: audio
    files: sample/common_voice/train.tsv
    column: path
    quoting: false  # quotes belong to the sentences
    base_dir: sample/common_voice/clips
    sample_rate: 16000
    channels: 1
    convert: true
    on_error: skip  # the report names empty and damaged clips
    max_seconds: 30
  - files: sample/common_voice/train.tsv
    column: sentence
    quoting: false
    vocab_file: sample/speech/words.txt
    bos_token: ""
    eos_token: ""
batching: {type: tokens, max_tokens: {speech: 480000}}  # padded samples
outputs: [speech_values, speech_length, text_ids, length]
seed: 1
