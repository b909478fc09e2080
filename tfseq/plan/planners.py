"""The choice among the planners. All run the same steps, and differ in what they hold in memory."""

from tfseq.corpus.join import Corpus
from tfseq.corpus.portable import PortableCorpus
from tfseq.plan.drawn_windows import DrawnWindowPlanner
from tfseq.plan.histogram import Histogram
from tfseq.plan.histogram_planner import (
    HistogramPlanner,
    SplitPlanner,
    shuffles_globally,
    takes_whole_examples,
)
from tfseq.plan.order.shuffling import Shuffling
from tfseq.plan.planner import Planner, PlanOptions
from tfseq.plan.shard_windows import ShardWindowPlanner


def planner_of(corpus: Corpus, options: PlanOptions) -> Planner:
    """Return the planner that needs the least memory. Its `corpus` may be a loaded copy."""
    if corpus.is_loaded or options.selection.limit is not None or not takes_whole_examples(options):
        return loading_planner(corpus, options)
    assert isinstance(corpus, PortableCorpus)
    is_shuffled = shuffles_globally(options.ordering)
    if is_shuffled and corpus.window is not None:
        return DrawnWindowPlanner(corpus, options)
    is_small_split = 2 * corpus.member_count <= corpus.size
    takes_list = is_small_split and isinstance(options.ordering, Shuffling)
    if not (is_shuffled or takes_list) or corpus.index is None:
        return loading_planner(corpus, options)
    histogram = Histogram.of(corpus, corpus.index, options.selection, options.batching.distinctions)
    return (HistogramPlanner if is_shuffled else SplitPlanner)(corpus, options, histogram)


def loading_planner(corpus: Corpus, options: PlanOptions) -> Planner:
    """Return a planner that lists every example, of a corpus with all lengths in memory."""
    corpus = corpus.loaded()
    if isinstance(corpus, PortableCorpus) and corpus.window is not None:
        return ShardWindowPlanner(corpus, options)
    return Planner(corpus, options)
