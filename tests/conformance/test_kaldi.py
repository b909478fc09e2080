import numpy as np
import pytest
from helpers import flat, sequences
from summaries import assert_summary, cases

import tfseq


@cases("kaldi")
def test_kaldi(folder, case):
    inputs = case["inputs"]
    file_format = "scp" if "scp" in inputs else "ark"
    dtype = "float64" if inputs.get("double") else "float32"
    dataset = {
        "data_type": "kaldi",
        "files": folder / inputs[file_format],
        "file_format": file_format,
        "base_dir": folder if file_format == "scp" else None,
        "dtype": dtype,
    }
    hparams = {"datasets": [dataset], "outputs": ["values", "length", "example_key"]}
    if case.get("error"):
        with pytest.raises(tfseq.DataError):
            tfseq.MultiAlignedData(hparams)
        return
    data = tfseq.MultiAlignedData(hparams | {"shuffle": False})
    found = sequences(data)
    assert len(found) == case["num_sequences"]
    assert found[0].dtype == (np.int32 if inputs["holds"] == "int_vector" else dtype)
    assert found[0].ndim == (2 if inputs["holds"] == "matrix" else 1)
    assert_summary(found, case["streams"]["data"])
    if "keys" in case:
        assert flat(data.batches(), "example_key") == case["keys"]
