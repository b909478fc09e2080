"""Real tokenizers and real text. A test that needs either is skipped where it cannot be had."""

import functools
import os
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import ROOT

import tfseq
from tfseq.sources.text.hub import download_tokenizer

# This fixes the hub's cache folder now, before a test moves XDG_CACHE_HOME into its own folder.
with suppress(ImportError):
    import huggingface_hub.constants  # noqa: F401

BERT = "google-bert/bert-base-uncased"
ROBERTA = "FacebookAI/roberta-base"
T5 = "google-t5/t5-small"
GPT2 = "openai-community/gpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

DATA = Path(os.environ.get("TFSEQ_DATA") or ROOT.parent / "shared/data").resolve()


@functools.cache
def _download(name):
    """The folder of a model's tokenizer, or the error, so that a failure is waited for once."""
    pytest.importorskip("huggingface_hub")
    try:
        return os.path.dirname(download_tokenizer(name)["tokenizer.json"].path)
    except tfseq.MissingFileError as error:
        return error


def hub_tokenizer(name):
    """The folder of a hub model's tokenizer, which serves as the hparam `tokenizer`."""
    pytest.importorskip("tokenizers")
    folder = _download(name)
    if isinstance(folder, Exception):
        pytest.skip(f"the Hugging Face hub did not give {name}: {folder!r}")
    return folder


@functools.cache
def reference_tokenizer(name):
    """The same tokenizer as transformers loads it. That import takes seconds."""
    hub_tokenizer(name)
    return pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name)


def ntrex(language="eng", count=None):
    """The first sentences of NTREX-128 in "arb", "deu", "eng", "fra" or "jpn"."""
    path = DATA / "ntrex" / f"{language}.txt"
    if not path.exists():
        pytest.skip(f"{path} is missing; TFSEQ_DATA may name the folder that holds ntrex/")
    return path.read_text("utf-8").splitlines()[:count]
