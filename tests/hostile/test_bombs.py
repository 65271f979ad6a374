"""Input past a limit is refused, in little time and under a memory cap."""

import json
import subprocess
import sys

import pytest

pytest.importorskip("resource")
import bombs


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    command = [sys.executable, bombs.__file__, tmp_path_factory.mktemp("bombs")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return dict(json.loads(line).popitem() for line in done.stdout.splitlines())


@pytest.mark.parametrize("name", bombs.BOMBS)
def test_it_is_refused(endings, name):
    assert endings.get(name, "the process was killed").startswith("refused")
