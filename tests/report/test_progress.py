"""What a command says while it works."""

import io
import re
import sys
import threading

import pytest

from rocmfix.report.progress import Spinner, StepLog, progress_display

ERASE = "\r\x1b[K"


class Screen(io.StringIO):
    def isatty(self):
        return True


def logged(statuses, seconds):
    """The lines in a pipe after that time. `statuses` has each status by the second at which it is shown."""
    now, stream = [0], io.StringIO()
    log = StepLog(stream, lambda: now[0])
    for now[0] in range(seconds + 1):
        if now[0] in statuses:
            log.show(statuses[now[0]])
        log.tick()
    log.show("")
    return stream.getvalue().splitlines()


def test_a_quick_command_prints_nothing_in_a_pipe():
    assert logged({0: "reading", 1: "compiling"}, 2) == []


def test_a_longer_one_prints_every_step_with_its_time():
    lines = logged({0: "reading", 1: "compiling\x1b[2J", 9: "writing"}, 10)
    assert (lines[0], lines[2]) == ("[0 s] reading", "[9 s] writing")
    assert lines[1].startswith("[1 s] compiling") and lines[1].isprintable()


def test_a_hundred_probes_give_a_line_a_minute():
    probes = {at: f"{('locating', 'searching')[at % 2]}: node {at}" for at in range(100)}
    assert [line.partition("] ")[2] for line in logged(probes, 100)] == [probes[at] for at in (0, 1, 56, 57)]


def test_one_long_step_is_repeated_with_its_latest_detail():
    lines = logged({5: "compiling", 30: "compiling: pass a", 70: "compiling: pass b"}, 130)
    assert lines == ["[5 s] compiling", "[1 min 00 s] compiling: pass a", "[1 min 55 s] compiling: pass b"]


def test_a_line_that_stays_is_not_mixed_with_the_spinner():
    spinner = Spinner(screen := Screen(), lambda: 0)
    spinner.show("compiling")
    spinner.print("job\n1")
    _, before, line, after = screen.getvalue().split(ERASE)
    assert before[1:] == after[1:] == " 0 s  compiling"
    assert line.startswith("job") and line.endswith("1\n") and line[:-1].isprintable()


def test_a_terminal_shows_the_latest_status_and_is_cleared(monkeypatch):
    seen = threading.Event()

    class Watched(Screen):
        def flush(self):
            if "second" in self.getvalue():
                seen.set()

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Watched())
    with pytest.raises(KeyboardInterrupt), progress_display() as display:
        display.show("first")
        display.show("second\x1b[2J" + "x" * 200)
        assert seen.wait(30)
        raise KeyboardInterrupt
    frames = screen.getvalue().split(ERASE)
    assert re.fullmatch(r". \d+ s  first", frames[1])
    assert all(frame.isprintable() and len(frame) < 80 for frame in frames)
    assert frames[-1] == ""
