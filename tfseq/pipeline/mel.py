"""The mel filter bank."""

import numpy as np

from tfseq.arrays import Array
from tfseq.hparams.section import Section


def mel_filters(
    rate: int, fft_size: int, num_bins: int, low_hz: float, high_hz: float | None
) -> Array:
    """[frequencies, bins]: triangles of height 1, evenly spaced and linear on HTK's mel scale."""
    given = Section({"num_bins": num_bins, "low_hz": low_hz, "high_hz": high_hz}, "log_mel")
    bins, low = given.integer("num_bins", 1), given.optional_number("low_hz") or 0
    high = rate / 2 if high_hz is None else given.optional_number("high_hz") or 0
    if not low < high <= rate / 2:
        key = "low_hz" if high_hz is None else "high_hz"
        raise given.must_be(key, f"such that low_hz < high_hz <= {rate / 2:g}")
    if bins <= fft_size:
        mels = np.log1p(np.fft.rfftfreq(fft_size, 1 / rate) / 700)
        edges = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bins + 2)
        filters = np.maximum(1 - np.abs(mels[:, None] - edges[1:-1]) / (edges[1] - edges[0]), 0)
        if filters.any(axis=0).all():
            return filters
    raise given.error("num_bins", "is so high that a bin is empty; lower it or raise 'window_ms'")
