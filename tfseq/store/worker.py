"""A process that applies a function to lists of values, for processes.py.

It runs as a script, so that it starts quickly and imports neither tfseq nor the user's program.
Every message is a pickle. The first holds the import path and the pickled function, and each
further one a list of values. The answer is the list of results, or a string that says what failed.
"""

import os
import pickle
import signal
import sys
from contextlib import suppress
from typing import BinaryIO


def serve(requests: BinaryIO, answers: BinaryIO) -> None:
    """Answer until the requests end, as they do even if the parent is killed."""
    sys.path[:], pickled_function = pickle.load(requests)
    function = None
    while True:
        try:
            values = pickle.load(requests)
        except EOFError:
            return
        try:
            if function is None:
                function = pickle.loads(pickled_function)
            answer = pickle.dumps([function(value) for value in values])
        except Exception as error:
            answer = pickle.dumps(f"{type(error).__name__}: {error}")
        sys.stdout.flush()
        pickle.dump(answer, answers)  # wrapped, so that one which fails to load is read whole
        answers.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the parent shows the traceback of Ctrl-C
    # The messages move off the standard streams, where a `print` would spoil them.
    with (
        suppress(BrokenPipeError),  # the parent was killed
        open(os.dup(0), "rb") as requests,
        open(os.dup(1), "wb") as answers,
    ):
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        serve(requests, answers)
