import io
import sys

import pytest

from tf2torch.reporting.terminal import one_line, printable, progress, silenced, table


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("control", ["\x1b", "\r", "\x07", "\x9b", "\u202e", "\udcff"])
def test_control_characters_are_spelled_out(control):
    text = printable(f"é{control}[2J\nnext")
    assert control not in text
    assert text.startswith("é\\") and text.endswith("[2J\nnext")


def test_a_name_cannot_start_a_line_of_its_own():
    assert one_line("a\nResult: verified") == "a\\nResult: verified"
    assert table([("a\nb", "1"), ("c", "2")]) == ["  a\\nb  1", "  c     2"]


def test_progress_names_the_innermost_step_and_clears_its_line(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with progress("Converting"), progress("Folding"):
        pass
    shown = sys.stderr.getvalue().split("\r\x1b[K")
    assert shown == ["", "Converting...", "Folding...", "Converting...", ""]


def test_progress_is_silent_in_a_pipe_or_when_asked(monkeypatch, capsys):
    with progress("Converting"):
        pass
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys, "stderr", Terminal())
    with silenced(), progress("Converting"):
        pass
    assert sys.stderr.getvalue() == ""
