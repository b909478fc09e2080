# Shuffled frames with their neighbours, and a class for each. Paths are relative to this file.
#
#   data = tfseq.build("hparams/frame_classifier.yaml")
#   model.fit(data.for_keras("features_values", "classes_values"))
type: MultiAlignedData
datasets:
  - data_name: features
    data_type: array
    files: sample/features.npy  # all utterances end to end: [frames, dimensions]
    lengths: sample/frames.txt  # the frames of each utterance, one number a line
    stack_frames: [5, 5]
  - data_name: classes
    data_type: array
    files: sample/classes.npy
    lengths: sample/frames.txt
batching: {type: frames}
batch_size: 256
seed: 1
