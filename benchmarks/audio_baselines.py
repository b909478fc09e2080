"""What people use instead to turn recordings into log-mel batches: tf.data by hand, and Lhotse.

Both are given the recordings' paths, and Lhotse its manifest, before the clock starts.
"""

import warnings

import numpy as np
import soundfile
import tensorflow as tf

RATE, WINDOW, STEP, FFT_SIZE, BINS = 16_000, 400, 160, 512, 80
BATCH_SECONDS, BUCKETS = 200, 10


def by_hand(paths, calls, buffer):
    """Features for each example, as in TensorFlow's audio tutorials, and then buckets."""
    filters = tf.signal.linear_to_mel_weight_matrix(BINS, FFT_SIZE // 2 + 1, RATE, 20, RATE / 2)
    decode = _decode_wav if paths[0].suffix == ".wav" else _decode_with_soundfile

    def example(path):
        spectra = tf.signal.stft(decode(path), WINDOW, STEP, FFT_SIZE)
        # The tutorials' `tf.abs` takes a root, and is slower.
        power = tf.square(tf.math.real(spectra)) + tf.square(tf.math.imag(spectra))
        values = tf.math.log(tf.maximum(power @ filters, 1e-10))
        return {"values": values, "length": tf.shape(values)[0]}

    frames = [soundfile.info(path).frames // STEP for path in paths]
    longest = np.quantile(frames, np.arange(1, BUCKETS + 1) / BUCKETS).astype(int)
    rows = BATCH_SECONDS * RATE // STEP // longest
    shuffled = tf.data.Dataset.from_tensor_slices(list(map(str, paths))).shuffle(len(paths))
    batches = shuffled.map(example, calls).bucket_by_sequence_length(
        lambda each: each["length"], (longest[:-1] + 1).tolist(), rows.tolist()
    )
    return batches.prefetch(buffer)


def lhotse_loader(paths, workers):
    """Kaldi's filterbank on the fly, with the sampler and the loader of Lhotse's tutorials."""
    import lhotse
    import torch
    from lhotse.dataset import DynamicBucketingSampler, OnTheFlyFeatures

    recordings = lhotse.RecordingSet.from_recordings(map(lhotse.Recording.from_file, paths))
    cuts = lhotse.CutSet.from_manifests(recordings)
    # It suggests a lazy manifest, which saves memory but would have to be parsed on the clock.
    warnings.filterwarnings("ignore", "You are using DynamicBucketingSampler with an eagerly")
    sampler = DynamicBucketingSampler(
        cuts, max_duration=BATCH_SECONDS, num_buckets=BUCKETS, shuffle=True
    )
    extractor = lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=BINS))
    return torch.utils.data.DataLoader(
        _LhotseBatches(OnTheFlyFeatures(extractor)),
        sampler=sampler,
        batch_size=None,
        num_workers=workers,
        persistent_workers=workers > 0,
    )


class _LhotseBatches:
    """`K2SpeechRecognitionDataset` without its work on transcripts, which no other case does."""

    def __init__(self, features):
        self._features = features

    def __getitem__(self, cuts):
        values, length = self._features(cuts)
        return {"values": values, "length": length}


def _decode_wav(path):
    return tf.audio.decode_wav(tf.io.read_file(path)).audio[:, 0]


def _decode_with_soundfile(path):
    """TensorFlow has no decoder for FLAC, and tensorflow-io loads on no recent TensorFlow."""
    wave = tf.numpy_function(lambda name: soundfile.read(name, dtype="f4")[0], [path], tf.float32)
    return tf.ensure_shape(wave, [None])
