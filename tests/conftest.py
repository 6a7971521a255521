"""Fixtures for every suite.

A test that takes `store` runs once per row of support/kinds.py. A mark narrows that, by name
or by field, and `--store NAME` picks rows from the command line:

    @pytest.mark.stores("postgres", "pgbouncer")
    @pytest.mark.stores(networked=True)
"""

import contextlib
import signal

import pytest

pytest.register_assert_rewrite("support", "contract.checks")

from support import KINDS, Store, unique  # noqa: E402
from support.store import server_url  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--store", action="append", choices=list(KINDS), help="run only this store's tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "stores(*names, **fields): the stores that a test runs on")
    config.addinivalue_line("markers", "slow_except(*names): the only stores on which `make test` runs it")


def pytest_generate_tests(metafunc):
    if "store" not in metafunc.fixturenames:
        return
    kinds = list(KINDS.values())
    for mark in metafunc.definition.iter_markers("stores"):
        named = [KINDS[name] for name in mark.args or KINDS]
        kinds = [
            kind
            for kind in kinds
            if kind in named and all(getattr(kind, key) == so for key, so in mark.kwargs.items())
        ]
    assert kinds, f"no store fits the marks of {metafunc.definition.nodeid}"
    slow = {kind.name: [pytest.mark.slow] * is_slow(metafunc.definition, kind) for kind in kinds}
    metafunc.parametrize("kind", [pytest.param(kind, id=kind.name, marks=slow[kind.name]) for kind in kinds])


def is_slow(test, kind):
    if quick := test.get_closest_marker("slow_except"):
        return kind.name not in quick.args
    is_named = any(mark.args for mark in test.iter_markers("stores"))
    return kind.is_slow or (kind.is_variant and test.path.parent.name == "contract" and not is_named)


def pytest_collection_modifyitems(config, items):
    if not (wanted := config.getoption("store")):
        return
    chosen, others = [], []
    for item in items:
        kind = item.callspec.params.get("kind") if hasattr(item, "callspec") else None
        (chosen if getattr(kind, "name", None) in wanted else others).append(item)
    config.hook.pytest_deselected(items=others)
    items[:] = chosen


@pytest.fixture(autouse=True, scope="session")
def default_signals():
    """Tests send signals to their children, which would inherit those that `nohup` and `&` ignore.

    A handler is not inherited, so one that does nothing still protects this process.
    """
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Python ignores these two for itself, and restores them in its children.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else lambda *_: None)


@pytest.fixture
def name():
    """A lock name that no other test uses."""
    return unique()


@pytest.fixture
def open_store(tmp_path):
    """`open_store("redis")` gives a `Store`, for a test that is not run on each in turn."""
    with contextlib.ExitStack() as cleanup:

        def open_one(name):
            kind = KINDS[name]
            serverless = {"file": (tmp_path / "locks").as_uri(), "memory": f"memory://{unique()}"}
            url = server_url(kind.server) if kind.server else serverless[name]
            return Store(kind, url, cleanup)

        yield open_one


@pytest.fixture
def store(kind, open_store):
    """Each store in turn, under a prefix that no other test uses."""
    return open_store(kind.name)
