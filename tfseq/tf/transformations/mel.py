"""Ready transformations from waveforms to features. A row's result depends on no other row."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tfseq.hparams.section import Section
from tfseq.tf.transformations.rows import Rows, batch_key
from tfseq.tf.transformations.spectra import (
    WHISPER_FRAMES,
    KaldiCepstra,
    KaldiRecipe,
    PlainRecipe,
    Recipe,
    WhisperRecipe,
)

if TYPE_CHECKING:
    import tensorflow as tf

# The options of `log_mel` that not every preset has, with their defaults.
_KALDI_OPTIONS = {"snip_edges": True, "use_energy": False}
_FIXED_BY_WHISPER = {"window_ms": 25, "step_ms": 10, "low_hz": 20, "high_hz": None}


def log_mel(
    batch: Mapping[str, tf.Tensor],
    seeds: tf.Tensor,
    sample_rate: int,
    num_bins: int = 80,
    window_ms: float = 25,
    step_ms: float = 10,
    low_hz: float = 20,
    high_hz: float | None = None,
    data_name: str = "",
    *,
    preset: str | None = None,
    snip_edges: bool = True,
    use_energy: bool = False,
) -> dict[str, tf.Tensor]:
    """Turn waveforms into log mel energies: plain ones, Kaldi's or Whisper's.

    Named in `batch_transformations`, it is given an audio dataset's `data_name` and `sample_rate`,
    and clips that are too short for a frame are dropped.

    Args:
        batch: The tensors by key.
        seeds: Not used; every transformation is given its rows' seeds.
        sample_rate: The samples a second.
        num_bins: The number of mel filters.
        window_ms: The length of the window, in milliseconds.
        step_ms: The time from one frame to the next, in milliseconds.
        low_hz: Where the lowest filter begins.
        high_hz: Where the highest filter ends. The default is half the sample rate. With the
            preset "kaldi", a value of 0 or below is added to that.
        data_name: The dataset to change. Its `values` must be [rows, samples], from -1 to 1.
        preset: "kaldi" for Kaldi's filterbank without dither, or "whisper" for Whisper's input,
            which fixes all options but `num_bins`.
        snip_edges: For "kaldi". If false, windows reach past the ends, which are mirrored.
        use_energy: For "kaldi". If true, each frame begins with its log energy.

    Returns:
        The batch with `values` of [rows, frames, features], padded with 0. Its `length`, `mask`
        and `positions` count frames. Whisper's are padded to 3000 frames, with those of silence.

    Raises:
        HParamsError: An option is out of range or not the preset's, a filter would be empty, or a
            row is not one channel of one utterance.
        tf.errors.InvalidArgumentError: A row for Whisper is longer than 30 seconds.

    Example:
        >>> batch = {"values": tf.zeros((2, 16000)), "length": tf.constant([16000, 8000])}
        >>> features = tfseq.log_mel(batch, None, sample_rate=16000)
        >>> features["values"].shape.as_list(), features["length"].numpy().tolist()
        ([2, 98, 80], [98, 48])
        >>> features = tfseq.log_mel(batch, None, sample_rate=16000, preset="whisper")
        >>> features["values"].shape.as_list(), features["length"].numpy().tolist()
        ([2, 3000, 80], [100, 50])
    """
    options = {
        "sample_rate": sample_rate,
        "num_bins": num_bins,
        "window_ms": window_ms,
        "step_ms": step_ms,
        "low_hz": low_hz,
        "high_hz": high_hz,
        "preset": preset,
        "snip_edges": snip_edges,
        "use_energy": use_energy,
    }
    return _with_features(batch, data_name, "log_mel", log_mel_recipe(Section(options, "log_mel")))


def mfcc(
    batch: Mapping[str, tf.Tensor],
    seeds: tf.Tensor,
    sample_rate: int,
    *,
    num_ceps: int = 13,
    num_bins: int = 23,
    window_ms: float = 25,
    step_ms: float = 10,
    low_hz: float = 20,
    high_hz: float | None = None,
    lifter: float = 22,
    snip_edges: bool = True,
    use_energy: bool = True,
    data_name: str = "",
) -> dict[str, tf.Tensor]:
    """Turn waveforms into Kaldi's mel cepstra, with Kaldi's defaults but without dither.

    Named in `batch_transformations`, it is given an audio dataset's `data_name` and `sample_rate`,
    and clips that are too short for a frame are dropped.

    Args:
        batch: The tensors by key.
        seeds: Not used; every transformation is given its rows' seeds.
        sample_rate: The samples a second.
        num_ceps: The number of cepstra, which is at most `num_bins`.
        num_bins: The number of mel filters.
        window_ms: The length of the window, in milliseconds.
        step_ms: The time from one frame to the next, in milliseconds.
        low_hz: Where the lowest filter begins.
        high_hz: Where the highest filter ends. The default is half the sample rate, and a value of
            0 or below is added to that.
        lifter: The constant that scales up the higher cepstra. 0 turns that off.
        snip_edges: If false, windows reach past the ends, which are mirrored.
        use_energy: If true, a frame's log energy stands in place of cepstrum 0.
        data_name: The dataset to change. Its `values` must be [rows, samples], from -1 to 1.

    Returns:
        The batch with `values` of [rows, frames, `num_ceps`], padded with 0. Its `length`, `mask`
        and `positions` count frames.

    Raises:
        HParamsError: An option is out of range, a filter would be empty, or a row is not one
            channel of one utterance.

    Example:
        >>> batch = {"values": tf.zeros((2, 8000)), "length": tf.constant([8000, 4000])}
        >>> tfseq.mfcc(batch, None, sample_rate=8000)["values"].shape.as_list()
        [2, 98, 13]
    """
    options = {
        "sample_rate": sample_rate,
        "num_ceps": num_ceps,
        "num_bins": num_bins,
        "window_ms": window_ms,
        "step_ms": step_ms,
        "low_hz": low_hz,
        "high_hz": high_hz,
        "lifter": lifter,
        "snip_edges": snip_edges,
        "use_energy": use_energy,
    }
    return _with_features(batch, data_name, "mfcc", KaldiCepstra(Section(options, "mfcc")))


def log_mel_recipe(options: Section) -> Recipe:
    """Check all the options of `log_mel`, and return the recipe that they ask for."""
    preset = None if options["preset"] is None else options.choice("preset", ("kaldi", "whisper"))
    if preset == "kaldi":
        return KaldiRecipe(options)
    for key, default in _KALDI_OPTIONS.items():
        if options[key] != default:
            raise options.error(key, "needs the preset 'kaldi'")
    if preset is None:
        return PlainRecipe(options)
    for key, fixed in _FIXED_BY_WHISPER.items():
        if options[key] != fixed:
            raise options.error(key, "is fixed by the preset 'whisper'; leave it out")
    return WhisperRecipe(options)


def _with_features(
    batch: Mapping[str, tf.Tensor], data_name: str, asker: str, recipe: Recipe
) -> dict[str, tf.Tensor]:
    """The batch with the recipe's features in place of the dataset's waveforms."""
    import tensorflow as tf

    rows = Rows(batch, data_name, asker)
    rows.require_utterances("one channel of samples, as [rows, samples]", ranks=[2])
    fixed_width: int | None
    if isinstance(recipe, WhisperRecipe):
        width = fixed_width = WHISPER_FRAMES
    else:
        width = recipe.rule.in_graph(tf.shape(rows.values)[1])
        fixed_width = recipe.rule.width_after(rows.values)
    values = _row_by_row(rows, recipe, width)
    values = tf.ensure_shape(values, [rows.values.shape[0], fixed_width, recipe.size])
    result = rows.with_new_steps(values, recipe.rule.in_graph(rows.length))
    # They have their padding: 0, or the features of silence that Whisper has learnt to expect.
    return result | {batch_key(data_name, "values"): values}


def _row_by_row(rows: Rows, recipe: Recipe, width: tf.Tensor | int) -> tf.Tensor:
    """The features of each row, padded to `width`.

    So padding is never read, a row's spectra stay in the processor's cache, and TensorFlow can
    give each core a row.
    """
    import tensorflow as tf

    from tfseq.tf.graph import no_autograph

    def padded_features(row: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        number, length = row
        features = recipe.features(tf.reshape(rows.values[number : number + 1, :length], [-1]))
        return tf.pad(features, [[0, width - tf.shape(features)[0]], [0, 0]])

    # Without an empty row at the end, a batch of no rows would give a result of no known shape.
    lengths = tf.pad(rows.length, [[0, 1]])
    numbers = tf.range(tf.size(lengths, lengths.dtype))
    spec = tf.TensorSpec([None, recipe.size], rows.values.dtype)
    function = no_autograph(padded_features)
    return tf.map_fn(function, (numbers, lengths), fn_output_signature=spec)[:-1]
