"""The data types of HTK and CNTK: `htk` features, `mlf` frame labels and `lattice` graphs.

`features`, `labels` and `lattices` each hold one type's hparams and source. `feature_files` and
`mlf` parse the first two formats, and `lists` reads the small text files that go with all three.
"""

from tfseq.sources.htk.features import htk_defaults, htk_source
from tfseq.sources.htk.labels import mlf_defaults, mlf_source
from tfseq.sources.htk.lattices import lattice_defaults, lattice_source

__all__ = [
    "htk_defaults",
    "htk_source",
    "lattice_defaults",
    "lattice_source",
    "mlf_defaults",
    "mlf_source",
]
