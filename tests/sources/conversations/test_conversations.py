"""Conversations with the byte tokenizer, in which the expected labels can be read as text."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import batches, flat, result, write

import tfseq

pytest.importorskip("jinja2")

PROMPT = "{% if add_generation_prompt %}[assistant]{% endif %}"


def template(turn, over="messages"):
    return f"{{% for m in {over} %}}{turn}{{% endfor %}}{PROMPT}"


SIMPLE = template("[{{ m.role }}]{{ m.content }}{{ eos_token }}.")
KEYS = ["input_ids", "label_ids", "label_weights", "text_ids", "length"]


def chat(*contents):
    roles = ("user", "assistant")
    return [{"role": roles[i % 2], "content": content} for i, content in enumerate(contents)]


def build(values=None, top=None, **keys):
    dataset = {"values": values, "tokenizer": "bytes", "chat_template": SIMPLE, **keys}
    hparams = {"dataset": dataset, "shuffle": False, "outputs": KEYS, **(top or {})}
    return tfseq.MonoTextData(hparams)


def spelt(ids):
    """The markers are spelt ^ and $."""
    return bytes({1: ord("^"), 2: ord("$")}.get(i, i - 4) for i in ids if i).decode()


def marked(data):
    """Each example's text, with what is learnt between braces."""
    texts = []
    for batch in batches(data.batches()):
        for ids, weights, length in zip(*map(batch.get, ("text_ids", *KEYS[2::2])), strict=True):
            edges = np.flatnonzero(np.diff([0, 0, *weights[: length - 1], 0])).tolist()
            parts = [spelt(part.tolist()) for part in np.split(np.array(ids[:length]), edges)]
            texts.append("".join(f"{{{p}}}" if i % 2 else p for i, p in enumerate(parts)))
    return texts


def jsonl(name, rows):
    return write(name, map(json.dumps, rows))


@pytest.mark.parametrize(
    ("train_on", "expected"),
    [
        (None, "[user]a$.[assistant]{bé$}.[user]c$.[assistant]{$}.[user]e$."),
        ("last", "[user]a$.[assistant]bé$.[user]c$.[assistant]{$}.[user]e$."),
        ("all", "[{user]a$.[assistant]bé$.[user]c$.[assistant]$.[user]e$.}"),
    ],
)
def test_train_on(train_on, expected):
    assert marked(build([chat("a", "bé", "c", "", "e")], train_on=train_on)) == [expected]


THINKING = template(
    "[{{ m.role }}]{% if m.role == 'assistant' and loop.last and '</t>' not in m.content %}<t></t>"
    "{% endif %}{{ m.content if loop.last else m.content.split('</t>')[-1] }}{{ eos_token }}"
)


@pytest.mark.parametrize(
    ("text", "messages", "expected"),
    [
        pytest.param(
            template("[{{ m.role }}]{{ m.content | trim | upper }}{{ eos_token }}"),
            chat(" a", " a\n", "b", "b "),
            "[user]A$[assistant]{A$}[user]B$[assistant]{B$}",
            id="trims and rewrites",
        ),
        pytest.param(
            THINKING,
            chat("a", "<t>x</t>b", "c", "<t>y</t>d"),
            "[user]a$[assistant]{b$}[user]c$[assistant]{<t>y</t>d$}",
            id="drops earlier thoughts",
        ),
        pytest.param(
            THINKING,
            chat("a", "b", "c", "d"),
            "[user]a$[assistant]{b$}[user]c$[assistant]{<t></t>d$}",
            id="adds an empty thought",
        ),
        pytest.param(
            template("[{{ m.role }}]{{ m.content }}{{ eos_token }}", over="messages[-2:]"),
            chat("a", "b", "a", "b"),
            "[user]a$[assistant]{b$}",
            id="drops earlier turns",
        ),
        pytest.param(
            template("[{{ m.role }}]{{ m.content }}{{ eos_token }}", over="messages if m.content"),
            chat("a", "", "c", "d"),
            "[user]a$[user]c$[assistant]{d$}",
            id="drops empty turns",
        ),
        pytest.param(
            template("[{{ m.role }}]{{ m.content }}{{ eos_token if loop.last else bos_token }}."),
            chat("a", "b", "c", "d"),
            "[user]a^.[assistant]{b^}.[user]c^.[assistant]{d$}.",
            id="ends the last turn differently",
        ),
        pytest.param(
            template("[{{ m.role }}]{{ m.content }};") + "{{ eos_token * (messages|length > 1) }}",
            chat("a", "b", "c", "d"),
            "[user]a;[assistant]{b;}[user]c;[assistant]{d;$}",
            id="has a marker only at the end",
        ),
        pytest.param(
            template("[{{ m.role }}]{{ m.content }};"),
            chat("[assistant]b;", "b;[user]c;[assistant]", "c", "\U000f0000"),
            "[user][assistant]b;;[assistant]{b;[user]c;[assistant];}[user]c;[assistant]{\U000f0000;}",
            id="contents that look like the template",
        ),
        pytest.param(
            "{% for m in messages %}{% if m.role == 'user' %}{{ bos_token }}[I]{{ m.content }}[/I]"
            "{% else %} {% generation %}{{ ' ' + m.content + ' ' + eos_token }}{% endgeneration %}"
            "{% endif %}{% endfor %}",
            chat("a", "b", "c", "d"),
            "^[I]a[/I]{  b $}^[I]c[/I]{  d $}",
            id="has no generation prompt",
        ),
        pytest.param(
            template("[{{ m.role }}]{% for p in m.content %}{{ p['text'] }}{% endfor %};"),
            chat([{"type": "text", "text": "a"}], [{"text": "b"}, {"text": "c"}]),
            "[user]a;[assistant]{bc;}",
            id="content in parts",
        ),
    ],
)
def test_labels_follow_the_template(text, messages, expected):
    assert marked(build([messages], chat_template=text)) == [expected]


CALLS = "{% for call in m.tool_calls %}{{ call | tojson }}{{ bos_token }}{% else %}"


@pytest.mark.parametrize(
    "text",
    [
        template(f"[{{{{ m.role }}}}]{CALLS}{{{{ m.content + eos_token }}}}{{% endfor %}}"),
        template(
            "{% if m.role != 'tool' or loop.previtem.tool_calls %}"
            f"[{{{{ m.role }}}}]{CALLS}{{{{ m.content + eos_token }}}}{{% endfor %}}{{% endif %}}"
        ),
    ],
    ids=["plain", "results need their call"],
)
def test_calls_are_learnt_and_their_results_are_not(text):
    question, answer = chat("a", "b")
    call = {"role": "assistant", "content": None, "tool_calls": ["<é>"]}
    row = {"messages": [question, call, {"role": "tool", "content": "42"}, answer], "f": ["x"]}
    data = build([row], chat_template="{{ tools[0] if tools }}" + text, tools_column="f")
    assert marked(data) == ['x[user]a$[assistant]{"<é>"^}[tool]42$[assistant]{b$}']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{{ messages[-1].content | length }}" + SIMPLE, "where message 4 stands"),
        (template("{{ m.content }};{{ m.content }};"), "where message 2 stands"),
        (template("{{ m.role }}"), "does not write the 'content'"),
    ],
)
def test_answers_that_cannot_be_told_are_refused(text, message):
    with pytest.raises(tfseq.DataError, match=f"index 0: .*{message}.*'train_on' to 'all'"):
        build([chat("a", "bb", "c", "ddd")], chat_template=text)
    assert build([chat("a", "bb")], chat_template=text, train_on="all").report().kept == 1


def test_a_template_without_an_end_draws_a_warning():
    with pytest.warns(UserWarning, match="writes nothing after an answer"):
        build([chat("a", "b")], chat_template=template("[{{ m.role }}]{{ m.content }}"))


def test_the_same_conversation_in_every_format():
    messages = [{"role": "system", "content": "s"}, *chat("a", "1")]
    shared = [("system", "s"), ("Human", "a"), ("gpt", 1)]
    shared = [{"from": who, "value": value, "weight": None} for who, value in shared]
    pq.write_table(pa.table({"messages": [messages]}), "a.parquet")
    with Path("a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["messages"], [json.dumps(messages)]])
    array = "\ufeff" + json.dumps([{"conversations": shared}], indent=2).replace("\n", "\r\n")
    for keys in (
        {"files": jsonl("a.jsonl", [{"messages": messages}])},
        {"files": write("a.json", array), "column": "conversations"},
        {"files": "a.parquet"},
        {"files": "a.csv"},
        {"values": [{"messages": shared}]},
    ):
        assert marked(build(**keys)) == ["[system]s$.[user]a$.[assistant]{1$}."]


def test_prompts_and_completions():
    rows = [
        {"instruction": "a", "input": "b", "output": "c"},
        {"instruction": "a", "input": "", "output": 4},
        {"instruction": chat("a", "b", "c"), "output": chat("", "d")[1:]},
    ]
    keys = {"files": jsonl("a.jsonl", rows), "column": ["instruction", "input", "output"]}
    assert marked(build(**keys)) == [
        "[user]a\n\nb$.[assistant]{c$}.",
        "[user]a$.[assistant]{4$}.",
        "[user]a$.[assistant]b$.[user]c$.[assistant]{d$}.",
    ]
    assert marked(build(**keys, train_on="assistant"))[2].count("{") == 2
    assert marked(build(**keys, chat_template=False))[:2] == ["^a\n\nb{c$}", "^a{4$}"]


@pytest.mark.parametrize("split", [False, True])
def test_packed_rows_learn_the_same_tokens(split):
    values = [chat("a" * n, "B" * n, "c", "D") for n in range(12)]
    batching = {"type": "packed", "length": 100, "split": split}
    data = build(values, {"batching": batching, "batch_size": 2, "outputs": KEYS[:3]})
    ids, weights = (np.array(flat(data.batches(), key)) for key in KEYS[1:3])
    assert sorted(spelt(ids[weights == 1].tolist())) == sorted("B" * 66 + "D$$" * 12)
    assert set(weights.ravel()) == {0, 1}


def test_examples_without_a_label_are_dropped_and_counted():
    values = [chat("a", "bcd"), chat("a" * 20, "b"), chat("a"), [], None]
    data = build(values, max_seq_length=22, on_null="skip")
    assert marked(data) == ["[user]a$.[assistant]{bc}"]
    reasons = {"max_seq_length": 1, "train_on": 2, "on_null": 1}
    assert data.report().dropped == {f"dataset.{key}": count for key, count in reasons.items()}
    data = build(values[:2], max_seq_length=6, truncate_side="left")
    assert marked(data) == ["]{bcd$}.", "nt]{b$}."]
    assert build(values[:2], max_seq_length=25, length_filter_mode="discard").report().kept == 1
    data = build(values[:1], max_seq_length=30, pad_to_max_seq_length=True)
    assert data.batches()[0]["text_ids"].shape == (1, 30)


def test_the_cache_follows_the_template_and_its_options():
    keys = {"files": jsonl("a.jsonl", [{"messages": chat("a", "b")}]), "top": {"cache_dir": "c"}}
    keys |= {"chat_template": None, "chat_template_file": "t.jinja"}
    write("t.jinja", "\ufeff{{ x }}{{ strftime_now('%y') }}" + SIMPLE + "\r\n")
    assert marked(build(**keys)) == ["25[user]a$.[assistant]{b$}."]
    variables = {"x": "X", "today": "2031-05-01"}
    assert marked(build(**keys, chat_template_variables=variables))[0].startswith("X31[")
    assert marked(build(**keys, train_on="all")) == ["2{5[user]a$.[assistant]b$.}"]
    assert marked(build(**keys, eos_token="<BOS>")) == ["25[user]a^.[assistant]{b^}."]
    write("t.jinja", SIMPLE)
    assert marked(build(**keys)) == ["[user]a$.[assistant]{b$}."]


def test_splits_shards_and_pickles():
    rows = [{"messages": chat(f"q{n}", f"A{n}")} for n in range(40)]
    dataset = {"files": jsonl("a.jsonl", rows), "tokenizer": "bytes", "chat_template": SIMPLE}
    hparams = {"type": "MonoTextData", "dataset": dataset, "outputs": KEYS, "batch_size": 4}
    splits = tfseq.build_splits(hparams | {"splits": {"train": 0.75, "val": 0.25}, "seed": 0})
    expected = [f"[user]q{n}$.[assistant]{{A{n}$}}." for n in range(40)]
    assert sorted(marked(splits["train"]) + marked(splits["val"])) == sorted(expected)
    train = splits["train"]
    assert marked(pickle.loads(pickle.dumps(train))) == marked(train)
    whole = train.batches(1)[2]["label_weights"]
    halves = [train.batches(1, start=2, shard=(i, 2))[0]["label_weights"] for i in range(2)]
    assert sorted(np.concatenate(halves).tolist()) == sorted(whole.tolist())


def test_the_encoder_adds_the_generation_prompt():
    keys = {"chat_template": None, "chat_template_file": write("t.jinja", SIMPLE)}
    data = build([chat("a", "b")], max_seq_length=40, **keys)
    data.encoder().save("saved")
    Path("t.jinja").unlink()
    for encoder in (data.encoder(), tfseq.load_encoder("saved")):
        assert batches([encoder(text=chat("a", "b"))]) == batches(data.batches())
        for value in ("a", chat("a"), {"messages": chat("a")}, [{"from": "human", "value": "a"}]):
            assert spelt(encoder(text=value)["text_ids"][0].tolist()) == "[user]a$.[assistant]"
        short, long = map(spelt, encoder(text=[chat("a"), "x" * 99])["text_ids"].tolist())
        assert (short, long) == ("[user]a$.[assistant]", "x" * 27 + "$.[assistant]")
        with pytest.raises(tfseq.DataError, match="index 1: must be a string or a list"):
            encoder(text=["a", 3])


def test_the_encoder_warns_of_a_cut_that_training_never_made():
    encoder = build([chat("a", "b")], max_seq_length=40, length_filter_mode="discard").encoder()
    with pytest.warns(UserWarning, match="The encoder has cut"):
        assert spelt(encoder(text="x" * 99)["text_ids"][0].tolist()).endswith("$.[assistant]")


def test_the_encoder_of_prompts_needs_no_completion():
    build([("a", "b")], column=["q", "a"], chat_template=False).encoder().save("saved")
    ids = tfseq.load_encoder("saved")(text=["x", {"q": "y", "a": "z"}])["text_ids"]
    assert list(map(spelt, ids.tolist())) == ["^x", "^yz$"]


def without_system(messages):
    return [message for message in messages if message["role"] != "system"]


def test_preprocess_edits_the_messages_for_training_and_for_the_encoder():
    messages = [{"role": "system", "content": "s"}, *chat("a", "b")]
    data = build([messages], preprocess=without_system)
    assert marked(data) == ["[user]a$.[assistant]{b$}."]
    assert batches([data.encoder()(text=messages)]) == batches(data.batches())


@pytest.mark.parametrize("outputs", [None, ["label_ids", "label_weights"]])
def test_peek_shows_what_is_learnt(capsys, outputs):
    dataset = {"values": [chat("a", "b", "c", "d")], "tokenizer": "bytes", "chat_template": SIMPLE}
    hparams = {"type": "MonoTextData", "dataset": dataset, "outputs": outputs}
    [batch] = result(capsys, "peek", write("h.json", json.dumps(hparams)))["batches"]
    assert batch["label_weights"]["learnt"] == [["b<EOS>", "d<EOS>"]]


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ("hello", "'hello' is no list of messages. For a prompt"),
        (["a"], "message 1 is 'a', and not an object"),
        ([{"speaker": "a", "text": "b"}], r"message 1 needs 'role'.*\['speaker', 'text'\]"),
        (chat("a", None), "message 2 needs 'role' and 'content'"),
        (chat(*"a" * 2001), "a conversation may have at most 2,000 messages"),
        (chat("a", "b", "no"), "the chat template fails: 'No!'"),
    ],
)
def test_bad_rows_are_named(messages, message):
    files = jsonl("a.jsonl", [{"messages": chat("a", "b")}, {"messages": messages}])
    text = "{{ raise_exception('No!') if messages[-1].content == 'no' }}" + SIMPLE
    with pytest.raises(tfseq.DataError, match=rf"a\.jsonl, line 2: {message}"):
        build(files=files, chat_template=text)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"chat_template": True}, "asks for the template 'default', which bytes does not have"),
        ({"chat_template": "t.jinja"}, "or name a 'chat_template_file'"),
        ({"chat_template": "\n{% if %}"}, "cannot be used: line 2"),
        ({"chat_template": "{{ 'a' | center(9) }}"}, "No filter named 'center'"),
        ({"chat_template": "{{" + "(" * 9999}, "nested too deeply"),
        ({"chat_template": "{{ 1 }}" * 99_999}, "has over 200,000 characters"),
        ({"chat_template_file": "t"}, "cannot be combined"),
        ({"chat_template_variables": {"a": len}}, "must suit JSON"),
        ({"train_on": "user"}, "must be one of 'all'"),
        ({"train_on": "completion"}, r"must be \[prompt, completion\]"),
        ({"lowercase": True}, "does not apply to conversations"),
        ({"tokenizer": None, "vocab_file": "v"}, "tokenizer' is required for conversations"),
    ],
)
def test_bad_hparams(keys, message):
    write("v", ["a"])
    with pytest.raises(tfseq.HParamsError, match=message):
        build([chat("a", "b")], **keys)


def repeated(start, step):
    loop = f"{{% for _ in range(99) %}}{{% set n.x = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(x={start}) %}}{loop}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{{ messages.__class__.__name__ }}", "is unsafe"),
        ("{{ messages.append(1) }}", "is unsafe"),
        ("{{ 'a'.ljust(99) }}", "is unsafe"),
        ("{% include 'a' %}", "no loader"),
        ("{{ 'a' * 10**8 }}", "a text of over"),
        ("{% for _ in range(99999) %}" + "x" * 999 + "{% endfor %}", "a text of over"),
        ("{{ ('a' * 9999).replace('a', 'b' * 9999) }}", "a text of over"),
        ("{{ ('a' * 9999) | replace(new='b' * 9999, old='a') }}", "a text of over"),
        ("{{ range(9999) | join('b' * 9999) }}", "a text of over"),
        ("{{ 'a' | indent(10**8) }}", "a text of over"),
        ("{{ '%99999999s' % 1 }}", "too large a width"),
        ("{{ '{:{}}'.format(1, 10**8) }}", "too large a width"),
        ("{{ [1] | tojson(indent=10**8) }}", "too far"),
        ("{{ 9 ** (9 ** 6) }}", "a huge number"),
        (repeated("9", "n.x * n.x"), "a huge number"),
        (repeated("'a'", "n.x ~ n.x"), "a text of over"),
        (repeated("'a' * 999", "[n.x, n.x]"), "a text of over"),
        (
            "{% set s = 'a' * 10**6 %}{% for _ in range(999) if 'b' in s %}{% endfor %}",
            "many steps",
        ),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
    ],
    ids=lambda value: value[:30],
)
def test_a_template_is_held_to_its_limits(text, message):
    with pytest.raises(tfseq.DataError, match=f"the chat template fails: .*{message}"):
        build([chat("a", "b")], chat_template=text, train_on="all")


def test_the_limits_leave_room_for_long_conversations():
    gathering = (
        "{% set n = namespace(x='') %}{% for m in messages %}"
        "{% set n.x = n.x + '[%s]' % m.role + m.content + eos_token %}{% endfor %}{{ n.x }}"
    )
    data = build([chat(*["a" * 500] * 400)], chat_template=gathering + PROMPT)
    assert data.batches()[0]["label_weights"].sum() == 200 * 501
