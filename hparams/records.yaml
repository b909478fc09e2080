# TFRecord files of tf.train.Example. Paths are relative to this file.
#
#   data = tfseq.build("hparams/records.yaml")
#   model.fit(data.for_keras("ids", "label"))
type: TFRecordData
dataset:
  files: sample/*.tfrecord
  feature_original_types:
    ids: [int64, FixedLenSequenceFeature]  # of any length; padded with zeros
    label: [int64, FixedLenFeature]
  feature_convert_types: {label: int32}
  max_seq_length: 200  # longer records are dropped, and counted in data.report()
bucket_boundaries: [20, 50]
seed: 1
