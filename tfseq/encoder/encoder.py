"""The public `Encoder`, and `load_encoder`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy.typing as npt

from tfseq.arrays import Array
from tfseq.corpus.aligned_steps import step_groups
from tfseq.corpus.columns import Column
from tfseq.encoder.batch import aligned
from tfseq.encoder.inputs import Input
from tfseq.encoder.kinds.scalars import LabelInput
from tfseq.encoder.kinds.text import TextInput
from tfseq.encoder.parts import Parts
from tfseq.encoder.saving import load_parts, save_parts
from tfseq.errors import HParamsError, printable, quoted
from tfseq.hparams.section import Function
from tfseq.io.files import PathLike
from tfseq.tf.vocab import Vocab

if TYPE_CHECKING:
    import tensorflow as tf

    from tfseq.tf.single_batch import BatchTransformer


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
        form = self._parts.form
        available = form.outputs(columns)
        usual_keys = form.keys or [key for key, output in available.items() if output.is_default]
        names = (None, *(column.name for column in columns))
        steps = [i for i, step in enumerate(self._parts.steps) if step.data_name in names]
        gathered = dict.fromkeys(key for key in usual_keys if key in available)
        if steps:  # they may read keys that are not delivered
            for key, output in available.items():
                if output.is_default and output.dtype != "string":
                    gathered[key] = None
        outputs = [available[key] for key in gathered]
        batch = cast(dict[str, Array], form.gather(columns, outputs) if outputs else {})
        if steps:
            batch = self._transformer(steps, batch, outputs)
            batch = {key: batch[key] for key in form.keys or batch if key in batch}
        if not batch:
            raise ValueError(
                f"None of the outputs {printable(list(usual_keys))} comes from "
                f"{printable(list(values))}. Name others in data.encoder(outputs=...)."
            )
        return batch

    def __repr__(self) -> str:
        return f"<Encoder of {printable(', '.join(self._inputs))}>"

    def decode(
        self, ids: npt.ArrayLike, data_name: str | None = None, stop_at_eos: bool = False
    ) -> Any:
        """Turn ids back into texts, or into class names.

        Args:
            ids: For text, a row of ids or nested rows. For labels, an id or nested lists of them.
            data_name: The dataset. It may be left out if only one has a vocabulary or classes.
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
        found = self._find(data_name, (TextInput, LabelInput), "a vocabulary or classes")
        return found.decode(ids, stop_at_eos)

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
        found = cast(TextInput, self._find(data_name, (TextInput,), "a vocabulary"))
        return cast(Vocab, found.source.vocab)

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
        from tfseq.encoder.graph import encode_in_graph

        self._check_names(texts)
        return encode_in_graph(self._parts, texts)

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
            raise ValueError(f"Each dataset needs as many values, but they have {printable(counts)}")
        return aligned(columns, self._groups)

    def _check_names(self, values: Mapping[str, object]) -> None:
        unknown = [name for name in values if name not in self._inputs]
        if unknown or not values:
            given = f", not for {quoted(unknown[0])}" if unknown else ""
            names = printable(list(self._inputs))
            raise ValueError(f"The encoder takes values by keyword for any of {names}{given}")

    def _find(self, name: str | None, kinds: tuple[type[Input], ...], what: str) -> Input:
        """Return the input of that name, or without a name the only one of these kinds."""
        suitable = {key: each for key, each in self._inputs.items() if isinstance(each, kinds)}
        key = next(iter(suitable)) if name is None and len(suitable) == 1 else name
        if key == "":
            key = "text"
        if key not in suitable:
            raise ValueError(
                f"data_name must be that of a dataset with {what}, one of "
                f"{printable(list(suitable))}, not {quoted(name)}"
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
