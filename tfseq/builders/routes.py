"""How hparams become batches, from top to bottom."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfseq.builders.evaluation import cut_alike, for_evaluation
from tfseq.builders.splits import Split
from tfseq.builders.stored_corpus import StoredCorpus
from tfseq.builders.windows import with_windows
from tfseq.corpus.columns import Source
from tfseq.corpus.join import Corpus
from tfseq.corpus.portable import PortableCorpus
from tfseq.engine.corpus import CorpusEngine, Transformation
from tfseq.engine.ctc_filter import CtcFilter
from tfseq.engine.route import Delivery, Route
from tfseq.engine.splits import Division, lack_classes
from tfseq.errors import DataError
from tfseq.hparams.section import Section, resolve_function
from tfseq.plan.options import read_plan_options
from tfseq.plan.planners import planner_of
from tfseq.plan.variation import Variation, fewest_steps
from tfseq.store.cache import Store, read_store
from tfseq.store.sharing import shared
from tfseq.tf.fitting import fit_transformations
from tfseq.tf.transformations import read_batch_transformations


def make_route(
    hparams: Section,
    defaults: Mapping[str, Any],
    sources: Sequence[Source],
    bucket_by: Sequence[str],
    split: Split | None = None,
    make_train: Callable[[], Route] | None = None,
    stored: StoredCorpus | None = None,
) -> Route:
    """Prepare the datasets, and return what makes their batches.

    Args:
        hparams: The builder's hparams, merged with `defaults`.
        defaults: The builder's default hparams.
        sources: A description of each dataset, read from its part of the hparams.
        bucket_by: The datasets whose lengths decide an example's bucket.
        split: The split that the builder is, if it has `splits`.
        make_train: For any split but train, a function that makes train's route.
        stored: The portable corpus that the sources are of, if the hparams name one.
    """
    fractions = split.fractions if split else {}
    hparams = with_windows(hparams, sources)
    if not hparams["training"]:
        hparams, sources = for_evaluation(hparams, sources)

    # Functions that must see single examples leave all the work to TensorFlow.
    if reason := _why_streamed(hparams, sources):
        if stored:
            raise hparams.error("corpus", f"needs the planned route, but {reason}")
        if fractions:
            raise hparams.error("splits", f"cannot be fractions, since {reason}")
        from tfseq.tf.streamed import StreamedRoute

        return StreamedRoute(hparams, sources, bucket_by, reason)

    # 1. Check the other hparams first, so that a slip need not wait for the files to be read.
    plan_options = read_plan_options(hparams, sources, bucket_by)
    transformations = read_batch_transformations(hparams, sources)
    if not hparams["training"]:
        transformations = [each for each in transformations if not each.is_for_training]
    ctc_filter = CtcFilter.read(hparams, sources)
    store = shared(read_store(hparams, Delivery.read(hparams).threads))

    # 2. Read each source into a column, or find that in the store, and align the columns. A
    #    portable corpus has had all that done.
    corpus: Corpus
    if stored:
        corpus = stored.corpus(sources, split)
        if ctc_filter or plan_options.variation:  # these look at every example
            corpus = corpus.loaded()
    else:
        corpus = _read_corpus(hparams, sources, store, split, make_train)
    for transformation in transformations:
        _reject_too_short(corpus, transformation, plan_options.variation)
    if ctc_filter:
        ctc_filter.apply(corpus, plan_options.variation, transformations, hparams["training"])
    size = corpus.member_count
    if hparams["shard_and_shuffle"] and hparams["shuffle_buffer_size"] >= size:
        wanted = f"below the dataset's size ({size}) with 'shard_and_shuffle'"
        raise hparams.must_be("shuffle_buffer_size", wanted)

    # 3. From the lengths alone, the planner works out what each batch of any epoch holds.
    if plan_options.chunking:
        corpus.check_chunks(plan_options.chunking.sizes, plan_options.chunking.steps)
    batching = plan_options.batching.for_corpus(corpus)
    planner = planner_of(corpus, replace(plan_options, batching=batching))
    corpus = planner.corpus
    if planner.layout.shares_rows:
        corpus.check_shared_rows()

    # 4. When batches are read, the engine's outputs gather a block of them at a time from the
    #    columns. `engine.reading` cuts a block into NumPy batches, and `tf.blocks` into tensors.
    engine = CorpusEngine(hparams, defaults, corpus, planner, transformations, bucket_by)
    engine.make_train_split = make_train
    fit_transformations(engine, store)
    return engine


def _read_corpus(
    hparams: Section,
    sources: Sequence[Source],
    store: Store,
    split: Split | None,
    make_train: Callable[[], Route] | None,
) -> Corpus:
    """Read the source files, and leave the corpus the examples of its own split."""
    hparams.refuse_set(["shard_window", "shard_cache_bytes"], "datasets; it is for a 'corpus'")
    skips_mismatches = hparams.choice("on_mismatch", ("error", "skip")) == "skip"
    fractions = split.fractions if split else {}
    division = Division.read(hparams, fractions, sources) if fractions else None
    if division:
        sources = division.holding_back_classes(sources)
    elif make_train and lack_classes(sources):
        make_train()  # which writes them

    corpus = Corpus(sources, store, skips_mismatches)
    if not hparams["training"] and (sources_cut_alike := cut_alike(corpus)):
        corpus = Corpus(sources_cut_alike, store, skips_mismatches)
    if split and not corpus.size:
        raise DataError(f"it is empty: {sources[0]} has no example")
    if split and division:
        division.restrict(corpus, split.name, store)
    return corpus


def _reject_too_short(
    corpus: Corpus, transformation: Transformation, variation: Variation | None
) -> None:
    """Raise a dataset's `min_seq_length` to what leaves an example a frame. A given 0 stays."""
    if transformation.reframes is None:
        return
    column = corpus.columns[transformation.reframes]
    given = column.source.discard_under
    if given == 0 or column.lengths is None:
        return
    if isinstance(corpus, PortableCorpus) and not corpus.is_loaded:
        corpus.discard_under(column.name, max(given or 0, transformation.min_steps))
        return
    is_short = column.lengths < (given or 0)
    is_short |= fewest_steps(corpus, column.name, variation) < transformation.min_steps
    rejected = {**column.rejected, column.source.hparam_path("min_seq_length"): is_short}
    corpus.columns[column.name] = replace(column, rejected=rejected)


def _why_streamed(hparams: Section, sources: Sequence[Source]) -> str | None:
    """The reason to take the streamed route, or None to take the planned one."""
    route = hparams.choice("route", ("auto", "planned", "streamed"))
    per_example_keys = [
        source.hparam_path("other_transformations") for source in sources if source.transformations
    ]
    if hparams.values.get("bucket_length_fn") is not None:
        resolve_function(hparams["bucket_length_fn"], hparams.name("bucket_length_fn"))
        if hparams["bucket_boundaries"]:
            per_example_keys.append("bucket_length_fn")
    if not per_example_keys:
        return "'route' is 'streamed'" if route == "streamed" else None
    reason = f"'{per_example_keys[0]}' sees single examples, which takes the streamed route"
    if route == "planned":
        raise hparams.error("route", f"is 'planned', but {reason}")
    return reason
