import os
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

os.environ["TF2TORCH_CHECK_GRAPHS"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

DECLARED_OPS = pytest.StashKey[dict]()


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "covers(*ops): converts these TensorFlow ops and compares the result"
    )
    config.stash[DECLARED_OPS] = {}


def pytest_sessionstart():
    from tf2torch.verification.process import start_reference_process

    start_reference_process()


def _declared(item):
    return {op for mark in item.iter_markers("covers") for op in mark.args}


def pytest_itemcollected(item):
    # Each xdist worker collects every test, deselected ones included.
    item.config.stash[DECLARED_OPS].setdefault(item.path, set()).update(_declared(item))


@pytest.fixture
def declared_ops(request):
    """For each test file that was collected, the ops that its `covers` marks name."""
    return request.config.stash[DECLARED_OPS]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fail a test that is marked as covering an op, and converts no graph that has it."""
    if not (missing := _declared(item)):
        return (yield)
    from tf2torch.frontend import build

    def flatten(graph, *arguments, original=build.flatten, **options):
        for nodes in (graph.node, *(f.node_def for f in graph.library.function)):
            missing.difference_update(node.op for node in nodes)
        return original(graph, *arguments, **options)

    with mock.patch.object(build, "flatten", flatten):
        result = yield
    assert not missing, f"No converted graph held {sorted(missing)}."
    return result
