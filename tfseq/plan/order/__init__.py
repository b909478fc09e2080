"""The orders in which examples can come, and the choice among them.

To add one, write a module with an `Ordering` and its reader, and list the reader in `ORDERINGS`.
"""

from tfseq.plan.interfaces import Ordering, PlanRequest
from tfseq.plan.order.seq_ordering import read_seq_ordering
from tfseq.plan.order.shuffling import read_default_ordering
from tfseq.plan.order.windowing import read_windowing

# A reader returns None unless the hparams ask for its ordering. The first that answers wins, and
# refuses the hparams of those after it.
ORDERINGS = (read_windowing, read_seq_ordering)


def read_ordering(request: PlanRequest) -> Ordering:
    """Return the ordering that the hparams ask for, or else the one that follows `shuffle`."""
    for read in ORDERINGS:
        if (ordering := read(request)) is not None:
            return ordering
    return read_default_ordering(request)
