import gc
import os
import sys

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


def pytest_addoption(parser):
    parser.addoption(
        "--without-tensorflow",
        action="store_true",
        help="make importing TensorFlow fail, and leave out the tests marked 'tensorflow'",
    )


def pytest_configure(config):
    if config.getoption("--without-tensorflow"):
        sys.modules["tensorflow"] = sys.modules["keras"] = None
    elif config.getoption("numprocesses", None) is None or hasattr(config, "workerinput"):
        import tensorflow as tf

        # A second logical CPU stands in for an accelerator.
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
        )
        gc.freeze()  # or every collection would walk all of TensorFlow's objects


def pytest_collection_modifyitems(config, items):
    if config.getoption("--without-tensorflow"):
        needing = [item for item in items if item.get_closest_marker("tensorflow")]
        items[:] = [item for item in items if not item.get_closest_marker("tensorflow")]
        config.hook.pytest_deselected(items=needing)


@pytest.fixture(autouse=True)
def _private_folders(tmp_path, monkeypatch):
    """Each test works in a folder of its own, and never touches the user's cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
