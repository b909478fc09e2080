# Waveforms and transcripts from LibriSpeech. Paths are relative to this file.
# speech_recognition.yaml shows how to add features and augmentation.
type: MultiAlignedData
datasets:
  - data_name: speech
    data_type: audio
    files: sample/librispeech/*/*/*.flac
    max_seconds: 30
  - files: sample/librispeech/*/*/*.trans.txt
    keyed: true
    lowercase: true
    vocab_file: sample/speech/words.txt
    bos_token: ""
    eos_token: ""
batching: {type: tokens, max_tokens: {speech: 480000}}  # padded samples
outputs: [speech_values, speech_length, text_ids, length]
seed: 1
