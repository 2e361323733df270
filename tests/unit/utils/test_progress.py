import io
import logging
import sys
from logging.handlers import BufferingHandler

import pytest

from mlstan.utils.progress import log_info, show_progress, track_task


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True

    def render_lines(self):
        """Return the lines as a terminal would show them after each carriage return."""
        rendered_lines = []
        for line in self.getvalue().split("\n"):
            visible_text = ""
            for segment in line.split("\r"):
                visible_text = segment + visible_text[len(segment) :]
            rendered_lines.append(visible_text.rstrip())
        return rendered_lines


def test_progress_writes_whole_lines_to_piped_standard_error(capsys):
    with show_progress(True), track_task("Working"):
        log_info("Halfway")
    stdout, stderr = capsys.readouterr()
    assert (stdout, stderr.splitlines()[:2]) == ("", ["Working ...", "Halfway"])


def test_track_task_leaves_one_line_on_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := FakeTerminal())
    with show_progress(True), track_task("Working on something"):
        log_info("Hi")
        assert terminal.render_lines()[-1].startswith("Working on something ... ")
    message_line, task_line, last_line = terminal.render_lines()
    assert (message_line, last_line) == ("Hi", "")
    assert task_line.startswith("Working on something ... ") and task_line.endswith(" s")


def test_track_task_clears_its_line_if_task_fails(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := FakeTerminal())
    with pytest.raises(KeyError), show_progress(True), track_task("Working"):
        raise KeyError
    assert terminal.render_lines() == [""]


def test_show_progress_disables_messages_within_block(capsys):
    with show_progress(True):
        with show_progress(False), track_task("Working"):
            log_info("Hidden")
        log_info("Visible")
    assert capsys.readouterr().err == "Visible\n"


def test_log_info_sends_record_to_mlstan_logger(monkeypatch):
    handler = BufferingHandler(capacity=10)
    monkeypatch.setattr(logging.getLogger("mlstan"), "handlers", [handler])
    log_info("100% of %s")
    [record] = handler.buffer
    assert (record.levelno, record.getMessage()) == (logging.INFO, "100% of %s")
