# Shuffled HTK frames with their neighbours, and a state for each from an MLF.
# Paths are relative to this file. examples/frame_classifier.py trains on it.
#
#   data = tfseq.build("hparams/htk_frames.yaml")
#   model.fit(data.for_keras("features_values", "states_values"))
type: MultiAlignedData
datasets:
  - data_name: features
    data_type: htk
    files: sample/htk/train.scp  # lines such as u1.fbank=.../train.htk[0,99]
    stack_frames: [5, 5]
  - data_name: states
    data_type: mlf
    files: sample/htk/labels.mlf  # may hold more utterances than the list
    state_list_file: sample/htk/states.list
on_mismatch: error  # or skip, to leave out what lacks labels or differs in frames
batching: {type: frames}
batch_size: 256
seed: 1
