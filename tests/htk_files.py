"""HTK's and CNTK's files, written from their descriptions without tfseq."""

import struct

import numpy as np
from helpers import sequences, write

import tfseq

COMPRESSED, CHECKSUM = 0x400, 0x1000


def feature_bytes(frames, order=">", period=100_000, kind=9, scales=None, dtype="f4"):
    """With `scales`, the rows A and B, `frames` are the stored int16."""
    rows, head = np.asarray(frames), b""
    if scales is not None:
        kind, dtype, head = kind | COMPRESSED, "i2", np.array(scales, f"{order}f4").tobytes()
    body, size = head + rows.astype(order + dtype).tobytes(), rows.shape[1] * int(dtype[1])
    if kind & CHECKSUM:
        total = 0
        for (word,) in struct.iter_unpack(f"{order}H", body):
            total = (total * 65536 + word) % 36897
        body += struct.pack(f"{order}H", total)
    return struct.pack(f"{order}iiHH", len(rows) + 4 * bool(head), period, size, kind) + body


def frames_of(number, length):
    """Frame t of utterance `number` holds 100 * number + t, and its negative."""
    return (100 * number + np.arange(length))[:, None] * np.array([1, -1])


def archive(lengths, name="x", **header):
    """The hparams of features. `lengths` is by key, and the utterances are numbered from 1."""
    parts = [frames_of(number, n) for number, n in enumerate(lengths.values(), 1)]
    write(f"{name}.htk", feature_bytes(np.concatenate(parts), **header))
    ends = zip(lengths.items(), np.cumsum(list(lengths.values())), strict=True)
    lines = [f"{key}.mfc={name}.htk[{end - n},{end - 1}]" for (key, n), end in ends]
    return {"data_type": "htk", "data_name": name, "files": write(f"{name}.scp", lines)}


def mlf(entries, name="y", states=None, **keys):
    """The hparams of labels. `entries` has the lines of each name."""
    lines = [line for key, own in entries.items() for line in (f'"{key}.lab"', *own, ".")]
    if states:
        keys["state_list_file"] = write(f"{name}.list", list(states))
    files = write(f"{name}.mlf", ["#!MLF!#", *lines])
    return {"data_type": "mlf", "data_name": name, "files": files, **keys}


def counting(lengths, name="y", **keys):
    """Labels in which frame t has the class t // 2."""
    entries = {
        key: [f"{t} {min(t + 2, n)} s {t // 2}" for t in range(0, n, 2)]
        for key, n in lengths.items()
    }
    return mlf(entries, name, **keys)


def lattice_bytes(times, edges, version=2, has_acoustic=True, pause=0):
    """An edge is (start, end, acoustic, lm, [(unit, frames)...], whether a pause is implied)."""
    table, tokens = b"", []
    for start, end, acoustic, lm, units, is_paused in edges:
        if version == 2:
            tokens += np.array([acoustic, lm][not has_acoustic :], "<f4").view("<u4").tolist()
        table += struct.pack("<Q", start | end << 20 | is_paused << 39 | len(tokens) << 40)
        table += struct.pack("<ff", acoustic, lm) * (version == 1)
        for place, (unit, frames) in enumerate(units, 1):
            tokens.append(unit | frames << 19 | (version == 2 and place == len(units)) << 31)
    header = (len(times), len(edges), 14.0, -0.5, 0.01, times[-1], pause | has_acoustic << 31)
    tags = (b"NODE", b"EDGE", b"ALIG") if version == 1 else (b"NODS", b"EDGS", b"ALNS")
    bodies = (np.array(times, "<u2").tobytes(), table, np.array(tokens, "<u4").tobytes())
    sections = zip(tags, map(len, (times, edges, tokens)), bodies, strict=True)
    joined = b"".join(tag + struct.pack("<i", count) + body for tag, count, body in sections)
    return b"LAT " + struct.pack("<iIIffdII", version, *header) + joined + b"END "


def build(*datasets, **top):
    """Unshuffled unless asked."""
    return tfseq.MultiAlignedData({"datasets": list(datasets), "shuffle": False, **top})


def rows(data, name="x"):
    """Each example's values as lists."""
    return [own.tolist() for own in sequences(data, name)]
