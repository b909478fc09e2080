"""From hparams to a corpus, plan steps and a route."""
