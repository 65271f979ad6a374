"""A conversion writes all of its files or none, and never harms the user's."""

import errno
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from projects import convolutional, save

import tf2torch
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
            if Path(arguments[position].name).name == name:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        return limited

    monkeypatch.setattr(Path, "write_text", fill_up(Path.write_text, 0))
    monkeypatch.setattr(torch, "save", fill_up(torch.save, 1))
    error = declined("-o", "net.py", "--report", "report.html", "--force")
    assert f"Cannot write {name}: No space left" in error


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_leaves_the_old_files(declined, monkeypatch, stop):
    Path("net.py").write_text("mine")
    usual = signal.default_int_handler if stop == signal.SIGINT else signal.SIG_DFL
    previous = signal.signal(stop, usual)
    monkeypatch.setattr(
        conversion, "verify_module", lambda *_, **__: signal.raise_signal(stop)
    )
    try:
        assert "interrupted" in declined("-o", "net.py", "--force", status=130)
    finally:
        signal.signal(stop, previous)


def convert(source, module, **options):
    return tf2torch.convert(source, module, verify=False, **options)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
@pytest.mark.parametrize("name", ["net.pt", "net.safetensors"])
def test_a_full_disk_is_called_a_full_disk(declined, monkeypatch, name):
    def opened(path, *arguments, original=Path.open, **options):
        place = Path("/dev/full") if path.name == name else path
        return original(place, *arguments, **options)

    monkeypatch.setattr(Path, "open", opened)
    assert "The disk is full" in declined("-o", "net.py", "--weights", name)


def test_another_failure_is_not_called_a_full_disk(declined):
    Path("file").touch()
    assert "space" not in declined("-o", "file/net.py")


@pytest.mark.parametrize("name", ["net.pt", "net.py", "net_weights.py"])
def test_a_file_that_appears_meanwhile_is_kept(source, tmp_path, monkeypatch, name):
    def appear(*_, **__):
        (tmp_path / name).write_text("mine")

    monkeypatch.setattr(conversion, "verify_module", appear)
    with pytest.raises(tf2torch.Refusal, match=f"{name} exists"):
        tf2torch.convert(source, tmp_path / "net.py")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {name: "mine"}


def test_old_files_stay_in_place_until_the_end(source, tmp_path, monkeypatch):
    """So that a process that is killed outright loses none."""
    (module := tmp_path / "net.py").write_text("mine")
    seen = []
    monkeypatch.setattr(
        conversion, "verify_module", lambda *_, **__: seen.append(module.read_text())
    )
    tf2torch.convert(source, module, force=True)
    assert seen == ["mine"] and "class Net" in module.read_text()


@pytest.mark.parametrize("moves_made", range(5))
def test_an_interrupt_between_two_moves_is_undone(declined, monkeypatch, moves_made):
    for old in ("net.py", "net.pt"):
        Path(old).write_text("mine")
    moves = iter(range(100))

    def rename(path, target, original=Path.rename):
        original(path, target)
        if next(moves) in (moves_made, moves_made + 1):  # again while it is undone
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", rename)
    error = declined("-o", "net.py", "--force", "--no-verify", status=130)
    assert "nothing was written" in error


def test_an_interrupt_during_clean_up_says_what_was_written(
    source, tmp_path, monkeypatch, capsys
):
    def interrupted(*_, **__):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "rmtree", interrupted)
    arguments = [str(source), "-o", str(tmp_path / "net.py"), "--no-verify"]
    assert main(["convert", *arguments]) == 130
    assert "the files were written" in capsys.readouterr().err
    assert sorted(os.listdir(tmp_path)) == ["net.pt", "net.py", "net_weights.py"]


@pytest.mark.parametrize("name", ["old", "new", "placed"])
def test_weights_of_any_name_are_replaced_and_verified(source, tmp_path, name):
    (weights := tmp_path / "elsewhere" / name).parent.mkdir()
    weights.write_text("mine")
    result = tf2torch.convert(source, tmp_path / "net.py", weights=weights, force=True)
    assert result.verification.status == "verified"
    assert list(torch.load(weights)) == [entry.key for entry in result.weights]


@pytest.mark.parametrize("stem", ["torch", "my-net", "3d", "class", "random", "net"])
def test_a_name_that_cannot_be_imported_gets_a_warning(source, tmp_path, stem):
    notes = convert(source, tmp_path / f"{stem}.py").notes
    assert any("cannot be imported" in note for note in notes) == (stem != "net")


def test_force_keeps_a_copy_of_each_edit(source, tmp_path):
    module = tmp_path / "net.py"
    convert(source, module)
    for copy in ("net_edited.py", "net_edited2.py"):
        module.write_text(edited := module.read_text() + f"# {copy}\n")
        notes = convert(source, module, force=True).notes
        assert (tmp_path / copy).read_text() == edited != module.read_text()
        assert str(tmp_path / copy) in notes[-1]


def test_other_line_ends_are_no_edit(source, tmp_path):
    module = tmp_path / "net.py"
    convert(source, module)
    module.write_text(module.read_text(), encoding="utf-8-sig", newline="\r\n")
    convert(source, module, force=True, class_name="Other")
    assert sorted(os.listdir(tmp_path)) == ["net.pt", "net.py", "net_weights.py"]
