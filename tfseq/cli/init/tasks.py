"""The hparams for each task on text. An argument holds the keys that say where examples lie."""

from tfseq.cli.common import Json
from tfseq.cli.init.draft import Draft, Hint, Noted, Request, token_budget

_NEXT_TOKEN = ("label_ids", "label_weights")
_PACKED_INPUTS = ("input_ids", "segment_ids", "positions")
_LENGTH_LIMIT = {"max_seq_length": Hint(512, "cut longer texts; the report counts them")}

# It lets a model that has no template of its own tell the turns apart.
_PLAIN_TEMPLATE = (
    "{% for message in messages %}"
    "{{ bos_token }}{{ message.role }}: {{ message.content }}{{ eos_token }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}assistant: {% endif %}"
)


def language_model(text: Json, request: Request) -> Draft:
    """Predict the next token of one text."""
    hparams = {"type": "MonoTextData", "dataset": text | request.tokenizer_keys(), **_packed_rows()}
    return Draft("language_model", "a language model", hparams, (_PACKED_INPUTS, *_NEXT_TOKEN))


def token_ids(ids: Json, request: Request) -> Draft:
    """Predict the next token of a text that is already ids."""
    vocabulary = request.given("vocab_size")
    if request.tokenizer != "bytes" and not request.trains_tokenizer:
        vocabulary |= request.tokenizer_keys()
    if len(vocabulary) != 1:
        raise ValueError(
            "These are token ids, which do not tell their vocabulary. Pass either the --tokenizer "
            "that made them, or --set vocab_size=N"
        )
    dataset = {"data_type": "token_ids", **ids, **vocabulary}
    hparams = {"type": "MultiAlignedData", "datasets": [dataset], **_packed_rows()}
    found = "a language model on token ids"
    return Draft("language_model", found, hparams, (_PACKED_INPUTS, *_NEXT_TOKEN))


def translation(source: Json, target: Json, request: Request) -> Draft:
    """Turn one text into another."""
    target = target | {"vocab_share": Noted(True, "one vocabulary for both sides")}
    if request.tokenizer != "bytes" and not request.trains_tokenizer:
        target["bos_token"] = Hint(
            "<pad>", "where the decoder starts, if the tokenizer opens no text"
        )
    hparams = {
        "type": "PairedTextData",
        "source_dataset": source | request.tokenizer_keys(),
        "target_dataset": target,
        **token_budget(),
    }
    inputs = ("source_text_ids", "target_input_ids")
    keys = (inputs, "target_label_ids", "target_label_weights")
    return Draft("translation", "parallel text", hparams, keys)


def classification(text: Json, label: Json, are_scores: bool, request: Request) -> Draft:
    """Give a text, or a pair of texts, a class or a score."""
    is_pair = isinstance(text.get("column"), list)
    inputs = ("text_ids", "token_type_ids", "mask") if is_pair else ("text_ids", "mask")
    hparams = {
        "type": "MultiAlignedData",
        "datasets": [
            text | request.tokenizer_keys() | _LENGTH_LIMIT,
            label_dataset(label, are_scores, request),
        ],
        **token_budget(),
        "outputs": [*inputs, "label"],
    }
    texts = "pairs of texts" if is_pair else "texts"
    found = f"{texts} and their {'scores' if are_scores else 'classes'}"
    return Draft("classification", found, hparams, (inputs, "label"))


def label_dataset(label: Json, are_scores: bool, request: Request) -> Json:
    """Return the dataset that gives the batch key `label`."""
    if are_scores:
        return {"data_name": "label", "data_type": "float", **label}
    return {"data_name": "label", "data_type": "label", **label, **request.classes_keys()}


def tagging(words: Json, request: Request) -> Draft:
    """Give each word a tag."""
    dataset = {"data_type": "tags", **words, **request.tokenizer_keys(), **request.classes_keys()}
    dataset["max_seq_length"] = Hint(510, "a longer text becomes several windows")
    hparams = {"type": "MultiAlignedData", "datasets": [dataset], **token_budget()}
    keys = (("text_ids", "mask"), "tag_ids", "tag_weights")
    return Draft("tagging", "tagged words", hparams, keys)


def chat(messages: Json, request: Request) -> Draft:
    """Learn the assistant's turns."""
    if request.trains_tokenizer:
        raise ValueError("No tokenizer is trained on conversations. Pass a --tokenizer that exists")
    if request.tokenizer == "bytes":
        tokenizer = Noted("bytes", "or a pretrained model's hub name, with `chat_template: true`")
        template: object = _PLAIN_TEMPLATE
    else:
        tokenizer = Noted(request.tokenizer, "it must have a chat template")
        template = Noted(True, "the tokenizer's own; or write one in Jinja")
    dataset = messages | {"tokenizer": tokenizer, "chat_template": template}
    dataset["train_on"] = Hint("all", "by default only the answers are learnt")
    dataset["max_seq_length"] = Hint(2048, "cut longer conversations; the report counts them")
    hparams = {"type": "MonoTextData", "dataset": dataset, **token_budget()}
    return Draft("chat", "conversations", hparams, ("input_ids", *_NEXT_TOKEN))


def _packed_rows() -> Json:
    batching = {"type": "packed", "length": 512, "split": True, "overlap": True}
    return {
        "batching": Noted(batching, "a text runs on in the next row"),
        "batch_size": Noted(16, "rows"),
        "outputs": [*_PACKED_INPUTS, *_NEXT_TOKEN],
    }
