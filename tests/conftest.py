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
    """Fail a test that is marked as covering an op, and converts no node of it."""
    if not (missing := _declared(item)):
        return (yield)
    from tf2torch.frontend import build
    from tf2torch.frontend.lifter import Lifter
    from tf2torch.ops.registry import registry

    def flatten(graph, *arguments, original=build.flatten, **options):
        # Calls, placeholders and assertions are converted by being taken apart or dropped.
        for nodes in (graph.node, *(f.node_def for f in graph.library.function)):
            ops = missing & {node.op for node in nodes}
            missing.difference_update(op for op in ops if not registry()[op].lift)
            missing.difference_update(ops & {"IdentityN"})
        return original(graph, *arguments, **options)

    def apply(lifter, node, inputs, original=Lifter._apply):
        outputs = original(lifter, node, inputs)
        missing.discard(node.op)
        return outputs

    with (
        mock.patch.object(build, "flatten", flatten),
        mock.patch.object(Lifter, "_apply", apply),
    ):
        result = yield
    assert not missing, f"No node of {sorted(missing)} was converted."
    return result
