"""Telling a table's task from the names and the values of its columns."""

from collections.abc import Sequence

from tfseq.cli.init import samples, speech, tasks
from tfseq.cli.init.draft import Draft, Request, listed
from tfseq.cli.init.samples import Table
from tfseq.errors import quoted

# The usual names of columns, with the likelier ones first.
_TEXTS = ("text", "sentence", "review", "content", "document", "body")
_LABELS = ("label", "gold_label", "labels", "class", "sentiment", "intent", "target")
_PAIRS = (
    *(("premise", "hypothesis"), ("sentence1", "sentence2"), ("question1", "question2")),
    *(("question", "sentence"), ("text1", "text2"), ("text_a", "text_b")),
)
_SOURCES_AND_TARGETS = (("source", "target"), ("src", "tgt"), ("src", "trg"))
_PROMPTS_AND_ANSWERS = (
    *(("instruction", "input", "output"), ("instruction", "context", "response")),
    *(("instruction", "output"), ("instruction", "response")),
    *(("prompt", "completion"), ("prompt", "response")),
)
_WORDS = ("tokens", "words")
_TAGS = ("tags", "ner_tags", "labels", "upos", "pos_tags")
_NUMBERING = ("id", "idx", "index")

_ADVICE = {
    "translation": "--column SOURCE --column TARGET",
    "classification": "--column TEXT --label LABEL",
    "tagging": "--column WORDS --column TAGS, which must hold lists",
    "chat": "--column MESSAGES, or --column PROMPT --column ANSWER",
    "language_model": "--column TEXT",
}


def draft_of_table(table: Table, request: Request) -> Draft:
    """Draft the hparams for a table of any kind."""
    columns = [table.find(name) for name in request.columns]
    label = None if request.label is None else table.find(request.label)
    if draft := speech.draft_of_manifest(table, columns, label, request):
        return draft
    if label is None:
        for guess in (_conversations, _tagged_words, _token_ids):
            if draft := guess(table, columns, request):
                return draft
    if request.task in ("chat", "tagging"):
        raise table.unclear(f"no columns fit {request.task}", _ADVICE[request.task])
    if request.task == "speech":
        raise table.unclear("no column holds recordings or their paths", "another --task")
    return _texts(table, columns, label, request)


def _conversations(table: Table, columns: list[str], request: Request) -> Draft | None:
    if not request.allows("chat"):
        return None
    with_messages = table.holding(samples.is_messages)
    if columns:
        if request.task is None and not set(columns) <= set(with_messages):
            return None
    elif usual := table.named("messages", "conversations"):
        columns = [usual] if usual in with_messages else []
    columns = columns or _usual_group(table, _PROMPTS_AND_ANSWERS)
    if not columns and len(with_messages) > 1:
        raise table.unclear(f"{listed(with_messages)} all hold conversations", "one as --column")
    columns = columns or with_messages
    if not columns:
        return None
    if len(columns) == 1 and columns[0] not in with_messages:
        raise table.unclear(f"{quoted(columns[0])} holds no messages", _ADVICE["chat"])
    dataset = table.dataset(*columns, may_lack=columns[1:-1])
    if tools := table.named("tools"):
        dataset["tools_column"] = tools
    draft = tasks.chat(dataset, request)
    draft.found += f" in {listed(columns)}"
    return draft


def _tagged_words(table: Table, columns: list[str], request: Request) -> Draft | None:
    if not request.allows("tagging"):
        return None
    words_lists = table.holding(samples.is_words)
    words = columns[0] if columns else table.named(*_WORDS)
    if words is None or words not in words_lists:
        return None
    sizes = _sizes(table.columns[words])
    lists = dict.fromkeys(words_lists + table.holding(samples.is_ids))
    fitting = [name for name in lists if name != words and _sizes(table.columns[name]) == sizes]
    tags = columns[1] if len(columns) == 2 else table.named(*_TAGS)
    if tags is None and len(fitting) == 1:
        tags = fitting[0]
    if tags not in fitting or len(columns) > 2:
        problem = f"it is unclear which column has a tag for each word of {quoted(words)}"
        raise table.unclear(problem, _ADVICE["tagging"])
    draft = tasks.tagging(table.dataset(words, tags), request)
    draft.found += f" in {listed([words, tags])}"
    return draft


def _token_ids(table: Table, columns: list[str], request: Request) -> Draft | None:
    with_ids = table.holding(samples.is_ids)
    name = columns[0] if columns else table.named("input_ids", "token_ids", "ids", "tokens")
    if name is None and list(table.columns) == with_ids[:1]:
        name = with_ids[0]
    if not request.allows("language_model") or name not in with_ids or len(columns) > 1:
        return None
    dataset = table.dataset(name)
    labels = table.named("labels")
    if labels in with_ids and _sizes(table.columns[labels]) == _sizes(table.columns[name]):
        dataset["labels_column"] = labels
    draft = tasks.token_ids(dataset, request)
    draft.found += f" in {quoted(name)}"
    return draft


def _texts(table: Table, columns: list[str], label: str | None, request: Request) -> Draft:
    """Draft for one or two columns of text, with or without a label."""
    texts = columns or _text_columns(table, label, request)
    if label is None and request.allows("classification"):
        label = _label_column(table, texts, request)
    for name in [*texts, *filter(None, [label])]:
        if not samples.filled(table.columns[name]):
            raise table.unclear(f"{quoted(name)} is empty", "another --column or --label")
        if not table.holds(name, samples.is_scalar):
            problem = f"{quoted(name)} does not hold one text or number in a row"
            raise table.unclear(problem, "another --column or --label")
    _refuse_missing_header(table, texts, label)

    if label is not None and len(texts) in (1, 2):
        scores = samples.are_scores(table.columns[label])
        draft = tasks.classification(table.dataset(*texts), table.dataset(label), scores, request)
        draft.found += f" in {listed([*texts, label])}"
    elif len(texts) == 1 and request.allows("language_model"):
        draft = tasks.language_model(table.dataset(*texts), request)
        draft.found += f" on {quoted(texts[0])}"
    elif len(texts) == 2 and request.allows("translation"):
        if request.task is None and not _are_source_and_target(table, texts):
            advice = "--task translation, --task chat, or the --label of each pair"
            raise table.unclear(f"it is unclear what {listed(texts)} are for", advice)
        draft = tasks.translation(table.dataset(texts[0]), table.dataset(texts[1]), request)
        draft.found += f", from {quoted(texts[0])} to {quoted(texts[1])}"
    else:
        advice = _ADVICE.get(request.task or "", "one or two of them as --column, and any --label")
        raise table.unclear("it is unclear which columns hold the examples", advice)
    return draft


def _text_columns(table: Table, label: str | None, request: Request) -> list[str]:
    running = [name for name, cells in table.columns.items() if samples.are_sentences(cells)]
    pair = _usual_group(table, _PAIRS + _SOURCES_AND_TARGETS)
    if pair and set(pair) <= set(running) and request.task != "language_model":
        return pair
    usual = table.named(*_TEXTS)
    if usual and usual != label and request.task != "translation":
        return [usual]
    return [name for name in running if name != label]


def _label_column(table: Table, texts: list[str], request: Request) -> str | None:
    """Return the column of labels, or None if there seems to be none."""
    if not texts or (request.task is None and _are_source_and_target(table, texts)):
        return None
    usual = table.named(*_LABELS)
    if usual is not None and usual not in texts:
        return usual
    others = [
        name
        for name in table.holding(samples.is_scalar)
        if name not in texts and name.strip().lower() not in _NUMBERING
    ]
    likely = [
        name
        for name in others
        if samples.are_classes(table.columns[name]) or samples.are_scores(table.columns[name])
    ]
    # Beside a pair, or where the user has named the task, the last column can be nothing else.
    is_needed = request.task is not None or _usual_group(table, _PAIRS) == texts
    if len(others) == 1 and (likely or is_needed):
        return others[0]
    if likely:
        task = "language_model" if len(texts) == 1 else "translation"
        advice = f"--label NAME, or --task {task} to do without"
        raise table.unclear(f"it is unclear if the label is among {listed(likely)}", advice)
    return None


def _are_source_and_target(table: Table, texts: list[str]) -> bool:
    """Know them by their names: the usual ones, Hugging Face's, or the codes of languages."""
    if len(texts) != 2:
        return False
    are_languages = all(name.startswith("translation.") or len(name) == 2 for name in texts)
    return are_languages or set(_usual_group(table, _SOURCES_AND_TARGETS)) == set(texts)


def _refuse_missing_header(table: Table, texts: list[str], label: str | None) -> None:
    """Refuse names that look like values, since a first row of data would be lost unnoticed."""
    if not table.has_header:
        return
    is_value = label is not None and (label in table.columns[label] or samples.is_number(label))
    if is_value or any(len(name.split()) > 4 or name.endswith((".", "!")) for name in texts):
        advice = "--set 'column_names=[...]', and --set skip_lines=1 if it is a header after all"
        raise table.unclear("the first row seems to be no header", advice)


def _usual_group(table: Table, groups: Sequence[Sequence[str]]) -> list[str]:
    """Return the first group of names that the table has in full, or an empty list."""
    for group in groups:
        names = [name for name in map(table.named, group) if name is not None]
        if len(names) == len(group):
            return names
    return []


def _sizes(cells: Sequence[object]) -> list[int]:
    return [len(cell) if isinstance(cell, list) else 0 for cell in cells]
