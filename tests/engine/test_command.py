"""`apportion explain`."""

import json

from typer.testing import CliRunner

from apportion import explain
from apportion_app.cli import cli
from tests.engine.builders import chat


def command(tmp_path, content, *flags, **environment):
    path = tmp_path / "request.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return CliRunner().invoke(cli, ["explain", str(path), *flags], env=environment)


def test_a_file_with_a_byte_order_mark_and_crlf_gives_the_result_of_python(tmp_path):
    request = chat("Où est\nma commande?")
    saved = json.dumps(request, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig")
    assert json.loads(command(tmp_path, saved, "--json").stdout) == explain(request).model_dump(mode="json")


def test_players_are_coloured_and_stay_text(tmp_path):
    shown = command(
        tmp_path, chat("[bold]hi[/bold] \x1b[2J"), FORCE_COLOR="1", TERM="xterm", COLORTERM="truecolor"
    ).stdout
    assert "48;2;230;140;20m[bold]hi[/bold]" in shown
    assert "\x1b[2J" not in shown
    assert "+0.5000" in shown


def test_zoomed_parts_and_the_held_question_are_shown(tmp_path):
    shown = command(
        tmp_path, chat('<doc id="a">Go on. Stay put.</doc> Why?', players="documents", zoom=1)
    ).stdout
    within = shown.partition("Within player 0 (document a)")[2]
    assert [line.split()[:3] for line in within.splitlines() if "Stay" in line] == [
        ["Stay", "put.", "+0.5000"]
    ]
    assert "In every prompt (question): Why?" in shown


def test_a_bad_request_ends_with_its_cause(tmp_path):
    ended = command(tmp_path, chat("hi", estimater="exact"))
    assert ended.exit_code == 2
    assert "config.explanation.estimater: unknown key; did you mean 'estimator'?" in ended.stderr
