"""A conversion writes all of its files or none, and never harms the user's."""

import errno
import os
import signal
from pathlib import Path

import pytest
import torch
from projects import convolutional, save

from tf2torch.api import conversion
from tf2torch.cli import main


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save(tmp_path_factory.mktemp("source"), convolutional)


@pytest.fixture
def declined(source, tmp_path, capsys, monkeypatch):
    """Run `convert` in a folder, and check that it changes nothing there or in the source."""
    monkeypatch.chdir(tmp_path)

    def snapshot():
        paths = [*tmp_path.rglob("*"), *source.parent.iterdir()]
        return {path: path.is_file() and path.read_bytes() for path in paths}

    def run(*arguments, status=2):
        before = snapshot()
        assert main(["convert", str(source), *map(str, arguments)]) == status
        assert snapshot() == before
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize("name", ["net.py", "net_weights.py", "net.pt", "report.json"])
def test_no_existing_file_is_replaced_without_force(declined, name):
    Path(name).write_text("mine")
    assert f"{name} exists. Replace it with --force" in declined(
        "-o", "net.py", "--report", "report.json"
    )


def test_force_replaces_them(source, tmp_path):
    (tmp_path / "net.py").write_text("mine")
    assert (
        main(["convert", str(source), "-o", str(tmp_path / "net.py"), "--force"]) == 0
    )
    assert sorted(os.listdir(tmp_path)) == ["net.pt", "net.py", "net_weights.py"]
    assert "class Net" in (tmp_path / "net.py").read_text()


@pytest.mark.parametrize("suffix", [".meta", ".index", ".data-00000-of-00001"])
def test_not_even_force_overwrites_the_source(declined, source, suffix):
    error = declined("-o", "net.py", "--weights", source.with_suffix(suffix), "--force")
    assert "would overwrite the source" in error


def test_a_link_to_the_source_is_not_written_through(declined, source):
    Path("net.pt").symlink_to(source)
    assert "would overwrite the source" in declined("-o", "net.py", "--force")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "net.txt"], "name the Python file"),
        (["-o", "folder.py"], "is a folder"),
        (["-o", "file/net.py"], "Cannot write"),
        (["-o", "new/net.py", "--report", "file/report.html"], "Cannot write"),
        (["-o", "n" * 300 + ".py"], "Cannot write"),
        (["-o", "loop.py", "--weights", "loop.py/net.pt", "--force"], "Cannot write"),
        (["-o", "net.py", "--weights", "net_weights.py"], "Two of the files"),
        (["-o", "net.py", "--report", "report.pdf"], ".json or .html"),
    ],
)
def test_a_path_that_cannot_be_written_is_refused(declined, arguments, message):
    Path("folder.py").mkdir()
    Path("file").touch()
    Path("loop.py").symlink_to("loop.py")
    assert message in declined(*arguments)


@pytest.mark.parametrize("name", ["net.pt", "net.py", "net_weights.py", "report.html"])
def test_a_full_disk_leaves_the_old_files(declined, monkeypatch, name):
    for old in ("net.py", "net.pt"):
        Path(old).write_text("mine")

    def fill_up(write, position):
        def limited(*arguments, **options):
            write(*arguments, **options)
            if Path(arguments[position]).name == name:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        return limited

    monkeypatch.setattr(Path, "write_text", fill_up(Path.write_text, 0))
    monkeypatch.setattr(torch, "save", fill_up(torch.save, 1))
    error = declined("-o", "net.py", "--report", "report.html", "--force")
    assert f"Cannot write {name}: No space left" in error


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_the_old_files(declined, monkeypatch, stop):
    Path("net.py").write_text("mine")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(
        conversion, "verify_module", lambda *_, **__: signal.raise_signal(stop)
    )
    try:
        assert "interrupted" in declined("-o", "net.py", "--force", status=130)
    finally:
        signal.signal(signal.SIGINT, previous)
