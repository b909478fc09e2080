"""The builder classes: they read hparams, and make the engine that gives the batches."""
