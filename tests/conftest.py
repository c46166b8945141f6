import os
import signal
from pathlib import Path

import pytest

# Tests run side by side, and an idle thread of torch's would spin on the core that another needs.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# A shell's background job ignores Ctrl-C, and so would the commands that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _own_cache_and_store(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FEDREPLAY_DATA"):
        pytest.skip("needs MNIST, Fashion-MNIST and the X-rays in FEDREPLAY_DATA")
    return Path(os.environ["FEDREPLAY_DATA"]).resolve()


@pytest.fixture(scope="session")
def hugging_face(tmp_path_factory):
    """Its `datasets`, which reads these variables once, as it is imported."""
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    os.environ["HF_HOME"] = str(tmp_path_factory.mktemp("hugging_face"))
    return pytest.importorskip("datasets")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A user's empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.fixture
def started(here):
    """Starts commands, and ends those that the test leaves."""
    from tests.processes import Command, starting

    yield from starting(Command, here, "log")
