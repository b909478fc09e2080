"""From a run of plans to the dataset that users get: its keys, transformations and device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfseq.builders import options
from tfseq.builders.batch_transformations import read_batch_transformations
from tfseq.builders.route import check_device_takes, check_keys
from tfseq.corpus.aligned import Corpus
from tfseq.corpus.columns import Source
from tfseq.gather.catalogue import available_outputs
from tfseq.gather.outputs import Output
from tfseq.gather.seeds import SEEDS_KEY, seeds_output
from tfseq.hparams.section import Section
from tfseq.pipeline.run import Run
from tfseq.plan.tables import Layout

if TYPE_CHECKING:
    from tfseq.pipeline.keras_view import KerasView

_OUTPUTS = "Hparam 'outputs'"


class Delivery:
    """The hparams that come after planning."""

    def __init__(self, top: Section, sources: Sequence[Source], seed: int) -> None:
        self.tuning = options.read_tuning(top)
        self.transformations = read_batch_transformations(top, sources)
        self.keys, self.seed = options.read_output_keys(top), seed

    def outputs(
        self, corpus: Corpus, layout: Layout, keys: list[str] | None = None, asker: str = _OUTPUTS
    ) -> list[Output]:
        """What has to be gathered for `keys`, or for the `outputs` hparam."""
        available = available_outputs(corpus, layout)
        defaults = [key for key, output in available.items() if output.is_default]
        usual = self.keys or defaults
        if self.transformations:
            # They may read keys that are not delivered, and make keys that are not gathered.
            numeric = [key for key in defaults if available[key].dtype != "string"]
            wanted = dict.fromkeys([*usual, *(keys or ()), *numeric])
            return [available[key] for key in wanted if key in available]
        keys = keys or usual
        check_keys(keys, available, asker)
        check_device_takes(self.tuning.device, [k for k in keys if available[k].dtype == "string"])
        return [available[key] for key in keys]

    def placed(self, batches: Any) -> Any:
        """The batches on the device, if one is named."""
        from tfseq.pipeline.graph import onto_device

        return onto_device(batches, self.tuning.device)

    def for_keras(self, corpus: Corpus, layout: Layout, run: Run, view: KerasView) -> Any:
        """Batches with the keys that `view` needs."""
        from tfseq.pipeline.keras_view import NEXT_EPOCH

        outputs = [*self.outputs(corpus, layout, view.keys, "for_keras"), NEXT_EPOCH]
        return self._batches(run, outputs, view.keys, "for_keras")

    def batches(
        self,
        corpus: Corpus,
        layout: Layout,
        run: Run,
        keys: list[str] | None = None,
        asker: str = _OUTPUTS,
    ) -> Any:
        """Dict batches on the host, of `keys` or of the `outputs` hparam."""
        outputs = self.outputs(corpus, layout, keys, asker)
        return self._batches(run, outputs, keys or self.keys, asker)

    def _batches(self, run: Run, outputs: list[Output], keys: list[str] | None, asker: str) -> Any:
        from tfseq.pipeline.graph import apply_user_function
        from tfseq.pipeline.planned import planned_dataset

        if not self.transformations:
            return planned_dataset(run, outputs, self.tuning)

        def transform(given: Mapping[str, Any]) -> dict[str, Any]:
            hidden = {key: value for key, value in given.items() if key.startswith("@")}
            batch = {key: value for key, value in given.items() if key not in hidden}
            seeds = hidden.pop(SEEDS_KEY)
            for index, function in enumerate(self.transformations):
                batch = apply_user_function(
                    function, f"batch_transformations[{index}]", batch, seeds
                )
            check_keys(keys or (), batch, asker)
            batch = {key: batch[key] for key in keys or batch}
            check_device_takes(self.tuning.device, [k for k in batch if batch[k].dtype == "string"])
            return batch | hidden

        seeds = seeds_output(lambda: self.seed)  # a restored position may bring another
        return planned_dataset(run, [*outputs, seeds], self.tuning, transform)
