"""The version of the planner, which a saved position depends on."""

# Raise it in a release that gives other batches for the same data, hparams and seed.
PLAN_VERSION = 1
