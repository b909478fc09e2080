# Waveforms and transcripts from Hugging Face's Parquet files. Paths are relative to this file.
# speech_recognition.yaml shows how to add features and augmentation.
type: MultiAlignedData
datasets:
  - data_name: speech
    data_type: audio
    files: sample/speech/train-*.parquet
    column: audio
    max_seconds: 30
  - files: sample/speech/train-*.parquet
    column: text
    vocab_file: sample/speech/words.txt
    bos_token: ""
    eos_token: ""
batching: {type: tokens, max_tokens: {speech: 480000}}  # padded samples
outputs: [speech_values, speech_length, text_ids, length]
seed: 1
