"""The public `Encoder`, and `load_encoder`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy.typing as npt

from tfseq.arrays import Array
from tfseq.corpus.aligned_steps import step_groups
from tfseq.corpus.columns import Column
from tfseq.encoder.batch import aligned
from tfseq.encoder.parts import Parts
from tfseq.encoder.saving import load_parts, save_parts
from tfseq.errors import HParamsError, printable, quoted
from tfseq.hparams.section import Function
from tfseq.io.files import PathLike
from tfseq.tf.vocab import Vocab
from tfseq.warning_log import warn

if TYPE_CHECKING:
    import tensorflow as tf

    from tfseq.tf.single_batch import BatchTransformer

_Value = TypeVar("_Value")


class Encoder:
    """Turns raw values into the arrays that training saw. It holds nothing of the corpus.

    `data.encoder()` and `load_encoder` make one. Call it with one value or a list of them for any
    of the datasets, by `data_name`, or as `text` where there is none. It returns one padded batch
    of NumPy arrays, with the keys of those datasets. Several threads may call it at once.

    Args:
        parts: What a builder or a folder says of the datasets. It is for tfseq's own use.

    Raises:
        ValueError: A call names no dataset or an unknown one, or its lists differ in length.
        DataError: A value is of the wrong type or shape, or is an unknown class.

    Example:
        >>> encoder = tfseq.build("hparams/translation.yaml").encoder()
        >>> batch = encoder(source=["the soup is cold", "hello"])
        >>> batch["source_length"].tolist()
        [5, 2]
    """

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._inputs = {each.name: each for each in parts.inputs}
        if len(self._inputs) < len(parts.inputs):
            raise HParamsError("A dataset without a 'data_name' is called 'text', as another is")
        self._groups = step_groups([each.source for each in parts.inputs])
        for group in self._groups:  # these are cut together, once their steps have been compared
            for source in group.sources:
                self._inputs[source.name or "text"].leave_uncut()

    def __call__(self, /, **values: Any) -> dict[str, Array]:
        columns = self._columns(values)
        form, steps = self._parts.form, self._steps_for(values)
        outputs = form.to_gather(columns, is_transformed=bool(steps))
        batch = cast(dict[str, Array], form.gather(columns, outputs) if outputs else {})
        if steps:
            batch = self._transformer(steps, batch, outputs)
        return self._delivered(batch, values)

    def __getstate__(self) -> dict[str, Any]:
        # Traced functions cannot be pickled. The copy traces its own.
        return {name: value for name, value in vars(self).items() if name != "_transformer"}

    def __repr__(self) -> str:
        return f"<Encoder of {printable(', '.join(self._inputs))}>"

    def decode(
        self, ids: npt.ArrayLike, data_name: str | None = None, stop_at_eos: bool = False
    ) -> Any:
        """Turn ids back into texts, or into class names.

        Args:
            ids: For text, a row of ids or nested rows. For labels, an id or nested lists of them.
            data_name: The dataset. It may be left out if only one has a vocabulary or classes.
                For the ids of tags, it is their batch key, such as "tag_ids".
            stop_at_eos: If true, a text ends at its first closing marker, as a model's output does.

        Returns:
            A string for one row or class id. For several, lists that are nested as those are.

        Raises:
            ValueError: There is no such dataset, or an id is out of range.

        Example:
            >>> encoder = tfseq.build("hparams/translation.yaml").encoder()
            >>> encoder.decode(encoder(source="the soup")["source_text_ids"], "source")
            ['the soup']
        """
        for each in self._inputs.values():
            if data_name is not None and data_name in each.other_decoders:
                return each.other_decoders[data_name](ids)
        suitable = {name: each for name, each in self._inputs.items() if each.can_decode}
        return _named(suitable, data_name, "a vocabulary or classes").decode(ids, stop_at_eos)

    def vocab(self, data_name: str | None = None) -> Vocab:
        """Return a text dataset's vocabulary, for its size and the ids of its markers.

        Args:
            data_name: The dataset. It may be left out if only one is text.

        Raises:
            ValueError: There is no such dataset.

        Example:
            >>> tfseq.build("hparams/translation.yaml").encoder().vocab("target").bos_token_id
            1
        """
        vocabs = {name: each.vocab for name, each in self._inputs.items() if each.vocab}
        return _named(vocabs, data_name, "a vocabulary")

    def in_graph(self, /, **texts: tf.Tensor) -> dict[str, tf.Tensor]:
        """Encode texts with TensorFlow's ops alone, so that a SavedModel can take strings.

        The vocabulary is a constant of the graph, so there is nothing to track or initialise.

        Args:
            **texts: For any of the text datasets, a string tensor: one text, or a vector of them.

        Returns:
            The batch that calling the encoder gives, as tensors.

        Raises:
            ValueError: A name is unknown, or a tensor has more than one axis.
            HParamsError: The graph cannot do exactly what an hparam asks for.

        Example:
            >>> encoder = tfseq.build("hparams/translation.yaml").encoder()
            >>> encode = tf.function(lambda text: encoder.in_graph(source=text))
            >>> encode(tf.constant(["the soup"]))["source_text_ids"].numpy().tolist()
            [[14, 13, 2]]
        """
        from tfseq.tf.text_ops import checked_texts, example_keys

        self._check_names(texts)
        for group in self._groups:
            if any((source.name or "text") in texts for source in group.sources):
                raise HParamsError(
                    "in_graph cannot follow 'aligned_with'. Call the encoder itself."
                )
        form, steps = self._parts.form, self._steps_for(texts)
        vectors = checked_texts({name: texts[name] for name in self._inputs if name in texts})
        tensors = example_keys(next(iter(vectors.values())), form.shares_rows)
        for name, vector in vectors.items():
            tensors |= self._inputs[name].in_graph(vector, form)
        # Which keys a batch has does not depend on the texts, so empty ones will show that.
        columns = [self._inputs[name].column([""]) for name in vectors]
        keys = [output.key for output in form.to_gather(columns, is_transformed=bool(steps))]
        if missing := [key for key in keys if key not in tensors]:
            raise HParamsError(
                f"in_graph cannot make {quoted(missing[0])}. Leave it out of "
                "data.encoder(outputs=...)."
            )
        batch = {key: tensors[key] for key in keys}
        if steps:
            batch = self._transformer.in_graph(steps, batch)
        return self._delivered(batch, texts)

    def save(self, folder: PathLike) -> None:
        """Write all that `load_encoder` needs into a folder: data, and no code.

        Args:
            folder: A local folder, which is made if need be. An earlier encoder in it is replaced
                in one step, and other files stay.

        Raises:
            DataError: A vocabulary file has changed or gone since it was read.
            OSError: The folder cannot be written.

        Example:
            >>> tfseq.build("hparams/translation.yaml").encoder().save("exported")
            >>> tfseq.load_encoder("exported")
            <Encoder of source, target>
        """
        save_parts(self._parts, folder)

    @cached_property
    def _transformer(self) -> BatchTransformer:
        from tfseq.tf.single_batch import BatchTransformer

        return BatchTransformer([step.bound for step in self._parts.steps])

    def _steps_for(self, names: Collection[str]) -> list[int]:
        """Return the indices of the transformations that apply if these datasets are given."""
        data_names = (None, *(self._inputs[name].source.name for name in names))
        return [i for i, step in enumerate(self._parts.steps) if step.data_name in data_names]

    def _delivered(self, batch: dict[str, _Value], names: Collection[str]) -> dict[str, _Value]:
        """Return the keys of `outputs` that the datasets `names` have given."""
        keys = self._parts.form.keys or tuple(batch)
        if not any(key in batch for key in keys):
            raise ValueError(
                f"None of the outputs {printable(list(keys))} comes from "
                f"{printable(list(names))}. Name others in data.encoder(outputs=...)."
            )
        return {key: batch[key] for key in keys if key in batch}

    def _columns(self, values: Mapping[str, Any]) -> list[Column]:
        """Make a column of each dataset that is given, in the order of the hparams."""
        self._check_names(values)
        columns = {}
        counts = {}
        for name, each in self._inputs.items():
            if name not in values:
                continue
            given = values[name]
            examples = [given] if each.is_one_value(given) else list(given)
            if not examples:
                raise ValueError(f"{quoted(name)} is an empty list; give at least one value")
            counts[name] = len(examples)
            columns[each.source.name] = each.column(each.preprocessed(examples))
        if len(set(counts.values())) > 1:
            raise ValueError(
                f"Each dataset needs as many values, but they have {printable(counts)}"
            )
        finished = aligned(columns, self._groups)
        for column in finished:
            self._warn_of_cuts(column)
        return finished

    def _warn_of_cuts(self, column: Column) -> None:
        """Warn if a limit has cut a value although it never cut an example in training."""
        each = self._inputs[column.name or "text"]
        is_cut = column.cut.get(each.source.hparam_path("max_seq_length"))
        if each.cuts_instead_of_dropping and is_cut is not None and is_cut.any():
            warn(
                f"The encoder has cut a value of {quoted(each.name)}, since training dropped "
                "examples of that length. Split long values before encoding them."
            )

    def _check_names(self, values: Mapping[str, object]) -> None:
        unknown = [name for name in values if name not in self._inputs]
        if unknown or not values:
            given = f", not for {quoted(unknown[0])}" if unknown else ""
            names = printable(list(self._inputs))
            raise ValueError(f"The encoder takes values by keyword for any of {names}{given}")


def _named(suitable: Mapping[str, _Value], data_name: str | None, what: str) -> _Value:
    """Return the entry of that dataset, or without a name the only one."""
    if data_name is None and len(suitable) == 1:
        return next(iter(suitable.values()))
    key = "text" if data_name == "" else data_name
    if key is None or key not in suitable:
        raise ValueError(
            f"data_name must be that of a dataset with {what}, one of "
            f"{printable(list(suitable))}, not {quoted(data_name)}"
        )
    return suitable[key]


def load_encoder(
    folder: PathLike,
    preprocess: Function | Mapping[str, Function] | None = None,
    batch_transformations: Sequence[Function] = (),
) -> Encoder:
    """Read an encoder that `Encoder.save` wrote. It needs no corpus, and for text no TensorFlow.

    A folder holds no code, so functions of your own must be given again.

    Args:
        folder: The local folder.
        preprocess: The `preprocess` of each dataset that had one, by `data_name`. If they all had
            the same, the function alone will do.
        batch_transformations: Your own transformations that the encoder applied, in their order.

    Returns:
        The encoder.

    Raises:
        DataError: A file of the folder is missing or has changed, or a newer tfseq wrote it.
        HParamsError: A function is missing, or is given although training had none.

    Example:
        >>> tfseq.build("hparams/translation.yaml").encoder().save("exported")
        >>> tfseq.load_encoder("exported")(source="the soup")["source_text_ids"].tolist()
        [[14, 13, 2]]
    """
    return Encoder(load_parts(folder, preprocess, batch_transformations))
