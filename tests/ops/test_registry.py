from pathlib import Path

import pytest

from tf2torch.ops.registry import registry

TESTS = Path(__file__).parents[1]


def test_every_registered_op_is_compared_with_tensorflow(declared_ops):
    marked = {path for path in TESTS.rglob("test_*.py") if "covers" in path.read_text()}
    if not marked <= set(declared_ops):
        pytest.skip("needs the whole suite to be collected")
    assert sorted(set(registry()).difference(*declared_ops.values())) == []
