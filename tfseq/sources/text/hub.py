"""Fetching a tokenizer's files from the Hugging Face hub, or from its cache. They hold no code."""

from types import ModuleType

from tfseq.errors import MissingFileError, import_extra, quoted
from tfseq.io.files import File
from tfseq.sources.text.tokenizer_config import CONFIG_FILE, TEMPLATE_FILE, TOKENS_FILE
from tfseq.sources.text.tokenizers import JSON_FILE

# The first of these that a model has is its tokenizer.
_MODEL_FILES = (
    JSON_FILE,
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "spm.model",
)
_CONFIG_FILES = (CONFIG_FILE, TOKENS_FILE, TEMPLATE_FILE)


def download_tokenizer(name: str) -> dict[str, File]:
    """Return the files of the tokenizer of "model" or "model@revision", by their names.

    Each is asked for by name, as transformers does, since not every mirror can list a model.
    """
    not_local = f"{quoted(name, 200)} is no file or folder"
    try:
        hub = import_extra("huggingface_hub", "subwords")
    except ImportError as error:
        raise MissingFileError(f"{not_local}. To look for it on the hub: {error}") from error
    try:
        for model_file in _MODEL_FILES:
            if path := _download(hub, name, model_file):
                paths = {each: _download(hub, name, each) for each in _CONFIG_FILES}
                paths[model_file] = path
                return {each: File(path) for each, path in paths.items() if path}
    except Exception as error:  # Their classes vary with the hub's version and its HTTP library.
        cause = quoted(" ".join(str(error.__cause__ or error).split()), 400)
        problem = f"{not_local}, and the Hugging Face hub did not give it: {cause}"
        raise MissingFileError(problem) from error
    where = "cache of the offline" if hub.constants.HF_HUB_OFFLINE else "Hugging Face"
    raise MissingFileError(
        f"{not_local}, and the {where} hub has no {JSON_FILE} or SentencePiece model for that name"
    )


def _download(hub: ModuleType, name: str, file_name: str) -> str | None:
    """Return the path of a model's file in the cache, or None if the model has no such file."""
    model, _, revision = name.partition("@")
    try:
        return str(hub.hf_hub_download(model, file_name, revision=revision or None))
    except Exception as error:
        # A failure must not pass for a lacking config, or the markers would change with it.
        responses = [getattr(each, "response", None) for each in (error, error.__cause__)]
        if 404 in [getattr(response, "status_code", None) for response in responses]:
            return None
        cached = hub.try_to_load_from_cache(model, file_name, revision=revision or None)
        if hub.constants.HF_HUB_OFFLINE or cached is hub._CACHED_NO_EXIST:
            return None
        raise
