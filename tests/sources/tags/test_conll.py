import gzip

import pytest
from helpers import damaged_copies, write

import tfseq

CLEAN = "Ada NNP B-PER\nleft VBD O\n\n# # O\n#fun NN O\n\nOslo NNP B-LOC\n"
SENTENCES = [
    [("Ada", "B-PER"), ("left", "O")],
    [("#", "O"), ("#fun", "O")],
    [("Oslo", "B-LOC")],
]
CONLLU = """\
# newdoc id = a
# text = Au sud
1-2 Au _ _ _ _ _ _ _ _
1 À à ADP P _ 3 case _ _
2 le le DET D _ 3 det _ _
2.1 est être AUX V _ _ _ _ _
3 10~000 sud NUM N _ 0 root _ _

# sent_id = 2
1 # # SYM S _ 0 root _ _
""".replace(" ", "\t").replace("~", " ")


def read(content, name="a.conll", **keys):
    """Each sentence's words with their tags."""
    dataset = {"data_type": "tags", "files": write(name, content), "tokenizer": "bytes"}
    dataset |= {"classes_file": "classes.json", **keys}
    data = tfseq.MultiAlignedData({"datasets": [dataset], "shuffle": False})
    classes, sentences = data.metadata("")["class_names"], []
    for batch in data.batches():
        keys = ("text_ids", "word_ids", "tag_ids", "tag_weights")
        for ids, words, tags, weights in zip(*(batch[key] for key in keys), strict=True):
            spelt = [data.vocab(0).decode(ids[words == i])[:-1] for i in range(words.max() + 1)]
            sentences.append(
                list(zip(spelt, [classes[i] for i in tags[weights == 1]], strict=True))
            )
    return sentences


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "   ").replace("\n", " \n"),
        CLEAN.replace(" ", "\t").replace("\n", "\t\n"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN.replace("\n\n", "\n\n\n").rstrip(),
        "-DOCSTART- -X- -X- O\n\n" + CLEAN.replace("\nOslo", "-DOCSTART- O\nOslo"),
        "# Some sentences of mine\n# id 7\n" + CLEAN.replace("Oslo", "# text = \nOslo"),
        "Token POS ner_tag\n" + CLEAN,
        "# three words\n" + CLEAN.replace(" ", "\t"),
    ],
)
def test_files_as_people_save_them(content):
    assert read(content) == SENTENCES


def test_any_name_and_compression():
    assert read(gzip.compress(CLEAN.encode()), "eng.train.gz") == SENTENCES
    assert read(CLEAN.replace(" ", "\t"), "a.tsv", file_format="conll") == SENTENCES


def test_a_file_may_start_with_a_hashtag_or_be_empty():
    assert read("") == []
    assert read("#a X\n") == [[("#a", "X")]]
    assert read("#a X\n\u3000 X\n") == [[("#a", "X"), ("\u3000", "X")]]


@pytest.mark.parametrize(
    "keys",
    [
        {"column": ["tokens", "2"]},
        {"column": ["word", "pos"], "column_names": ["word", "POS", "entity"]},
    ],
)
def test_an_inner_column(keys):
    assert read(CLEAN, **keys)[0] == [("Ada", "NNP"), ("left", "VBD")]


def test_conllu_gives_the_syntactic_words():
    assert read(CONLLU) == [[("À", "ADP"), ("le", "DET"), ("10 000", "NUM")], [("#", "SYM")]]
    other = read(CONLLU, column=["lemma", "xpos"], classes_file="other.json")
    assert other[0] == [("à", "P"), ("le", "D"), ("sud", "N")]


def test_columns_that_the_file_states():
    content = "# global.columns = ID FORM NE\n1-2\tab\t_\n1\ta\tX\n2\tb\tY\n"
    assert read(content, column=["form", "ne"]) == [[("a", "X"), ("b", "Y")]]


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("a O\nb\n", {}, "line 2: 'b' has 1 columns, but line 1 has 2"),
        ("a O\n\nNew York B\n", {}, "line 3: .* has 3 columns.* needs tabs"),
        ("1 a O\n2 b O\n", {}, "line 1: the first column seems to number the words"),
        ("a,O\n", {}, "line 1: 'a,O' is not a word and its tag"),
        ("a\t\tX\n", {"column": ["tokens", "2"]}, "line 1: 'a' has no tag"),
        ("a O\n", {"column": ["tokens", "ner"]}, "no column 'ner'.*'column_names'"),
        ("a b O\n", {"column_names": ["tokens", "tags"]}, "line 1: .* 'column_names' has 2"),
        ("a O\n" * 9, {"max_line_bytes": 20}, "line 1: the sentence is longer than 20"),
        ("a O\n\nb O\nc X\n", {"classes": ["O"], "classes_file": None}, "line 3: .*'X' of 'c'"),
    ],
)
def test_faults_name_their_line(content, keys, message):
    with pytest.raises(tfseq.DataError, match=f"a.conll.*{message}"):
        read(content, **keys)


@pytest.mark.filterwarnings("ignore")
def test_damage_gives_sentences_or_a_data_error():
    for number, content in enumerate(damaged_copies(CONLLU.encode(), seed=0, count=40)):
        dataset = {"data_type": "tags", "files": write("a", content), "tokenizer": "bytes"}
        try:
            data = tfseq.MultiAlignedData({"datasets": [dataset | {"classes_file": f"c{number}"}]})
        except tfseq.DataError as error:
            assert str(error).startswith("a")  # noqa: PT017
        else:
            assert all(batch["tag_weights"].any() for batch in data.batches())
