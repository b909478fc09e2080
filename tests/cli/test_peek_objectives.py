"""What `peek` shows of the objectives."""

import json

from helpers import ROOT

from tfseq.cli.main import main


def test_sentinels_past_the_vocabulary_show_their_numbers(capsys):
    main(["peek", str(ROOT / "hparams/span_corruption.yaml"), "--rows", "1", "--json"])
    [batch] = json.loads(capsys.readouterr().out)["batches"]
    [source], [[target]] = (
        batch["source_text_ids"]["decoded"],
        batch["target_label_weights"]["learnt"],
    )
    assert source.count("<261>") == 1
    assert target.startswith("<261>")
    assert target.endswith("<EOS>")
