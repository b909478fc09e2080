"""Real tokenizers. Ids are those of `apply_chat_template`, and labels follow its offsets."""

import functools
import re

import pytest
from hub import GPT2, SMOLLM, T5, hub_tokenizer, ntrex, reference_tokenizer

import tfseq

pytestmark = pytest.mark.tensorflow

# « and » stand around what a model must write. They are taken out before tfseq sees a template.
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}{{ '\\n' }}{% if m.role == 'assistant' %}"
    "«{{ m.content }}<|im_end|>»{% else %}{{ m.content }}<|im_end|>{% endif %}{{ '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
)
INSTRUCTIONS = """\
{% set system = messages[0].content + '\\n\\n' if messages[0].role == 'system' else '' %}
{% for m in messages | rejectattr('role', 'eq', 'system') %}
    {% if (m.role == 'user') != (loop.index0 % 2 == 0) %}
        {{- raise_exception('Roles must alternate') -}}
    {% elif m.role == 'user' %}
        {{- '[INST] ' + (system if loop.first else '') + m.content.strip() + ' [/INST]' -}}
    {% else %}
        {{- '« ' ~ m.content | trim ~ ' ' ~ eos_token ~ '»' -}}
    {% endif %}
{% endfor %}
"""
HEADINGS = (
    "{% for m in messages %}### {{ m.role | title }}:{{ '\\n\\n' }}{% if m.role == 'assistant' %}"
    "«{{ m.content }}{{ '\\n\\n' }}»{% else %}{{ m.content }}{{ '\\n\\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}### Assistant:{{ '\\n\\n' }}{% endif %}"
)


@functools.cache
def as_in_its_file(name):
    """AutoTokenizer of transformers 5 leaves out the splitting of digits that SmolLM's file has."""
    if name != SMOLLM:
        return reference_tokenizer(name)
    fast = pytest.importorskip("transformers").PreTrainedTokenizerFast
    return fast.from_pretrained(hub_tokenizer(name))


def conversations():
    roles = ("user", "assistant")
    sides = zip(*(ntrex(language, 30) for language in ("eng", "jpn", "arb", "eng")), strict=True)
    found = []
    for number, texts in enumerate(sides):
        edge = ("", " ", "\n")[number % 3]
        turns = [{"role": roles[i % 2], "content": edge + t + edge} for i, t in enumerate(texts)]
        found.append([{"role": "system", "content": "Be brief."}] * (number % 2) + turns)
    return found


def expected_labels(reference, messages, template):
    """Whether each token has a character between « and »."""
    text, is_answer = "", []
    rendered = reference.apply_chat_template(messages, chat_template=template, tokenize=False)
    for number, part in enumerate(re.split("[«»]", rendered)):
        text += part
        is_answer += [number % 2] * len(part)
    offsets = reference(text, add_special_tokens=False, return_offsets_mapping=True).offset_mapping
    return [max(is_answer[start:stop]) for start, stop in offsets]


def build(name, values, **keys):
    dataset = {"values": values, "tokenizer": hub_tokenizer(name), **keys}
    return tfseq.MonoTextData({"dataset": dataset, "shuffle": False})


def rows(batch, key):
    return [row[:length].tolist() for row, length in zip(batch[key], batch["length"], strict=True)]


@pytest.mark.parametrize(
    ("name", "template"),
    [
        (SMOLLM, CHATML),
        (SMOLLM, HEADINGS),
        (GPT2, HEADINGS),
        (GPT2, INSTRUCTIONS),
        (T5, INSTRUCTIONS),
    ],
    ids=["chatml", "headings", "headings-gpt2", "instructions-gpt2", "instructions-t5"],
)
def test_ids_and_labels(name, template):
    reference, plain = as_in_its_file(name), re.sub("[«»]", "", template)
    values = [each for each in conversations() if not re.search("[«»]", str(each))]
    [batch] = build(name, values, chat_template=plain, eos_token=reference.eos_token).batches()
    ids = reference.apply_chat_template(values, chat_template=plain, return_dict=False)
    assert rows(batch, "text_ids") == ids
    labels = [expected_labels(reference, messages, template) for messages in values]
    assert rows(batch, "label_weights") == [[*row[1:], 0] for row in labels]


def test_a_models_own_template():
    reference, values = as_in_its_file(SMOLLM), conversations()
    data = build(SMOLLM, values, train_on="last")
    [batch] = data.batches()
    assert rows(batch, "text_ids") == reference.apply_chat_template(values, return_dict=False)
    # AutoTokenizer agrees, but for runs of whitespace before a digit.
    for messages, row in zip(values, rows(batch, "text_ids"), strict=True):
        if not any(re.search(r"(^|\s)\s\d", message["content"]) for message in messages):
            assert row == reference_tokenizer(SMOLLM).apply_chat_template(
                messages, return_dict=False
            )
    learnt = batch["text_ids"][0, 1:][batch["label_weights"][0, :-1] == 1]
    assert reference.decode(learnt) == values[0][-1]["content"] + "<|im_end|>"

    data.encoder().save("saved")
    prompts = [messages[:-1] for messages in values]
    expected = reference.apply_chat_template(prompts, add_generation_prompt=True, return_dict=False)
    assert rows(tfseq.load_encoder("saved")(text=prompts), "text_ids") == expected
