import pytest
from helpers import flat
from hub import BERT, GPT2, ROBERTA, T5, hub_tokenizer, ntrex

import tfseq


@pytest.mark.tensorflow
@pytest.mark.filterwarnings("ignore:.*makes no token of a word")
@pytest.mark.parametrize("name", [BERT, ROBERTA, T5, GPT2])
def test_ids_and_word_ids_in_windows(name):
    folder = hub_tokenizer(name)
    library = pytest.importorskip("transformers")
    reference = library.AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    texts = [line.split() for code in ("eng", "deu", "jpn", "arb") for line in ntrex(code, 50)]
    texts.append(["New York", "\u200b", reference.unk_token, " x"])
    dataset = {"data_type": "tags", "values": [(words, ["O"] * len(words)) for words in texts]}
    dataset |= {"tokenizer": folder, "classes": ["O"], "max_seq_length": 40, "window_overlap": 7}
    outputs = ["text_ids", "word_ids", "length", "example_id"]
    data = tfseq.MultiAlignedData({"datasets": [dataset], "shuffle": False, "outputs": outputs})
    ids, word_ids, lengths, examples = (flat(data.batches(), key) for key in outputs)

    expected = reference(
        texts,
        is_split_into_words=True,
        truncation=True,
        max_length=40 + reference.num_special_tokens_to_add(),
        stride=7,
        return_overflowing_tokens=True,
    )
    assert examples == expected["overflow_to_sample_mapping"]
    for row, length in enumerate(lengths):
        assert ids[row][:length] == expected.input_ids[row]
        assert word_ids[row][:length] == [-1 if i is None else i for i in expected.word_ids(row)]
