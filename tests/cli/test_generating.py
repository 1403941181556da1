"""`secant generate` and `secant chat`, as a user types them."""

import io
import re
import subprocess
import sys

import pytest

from secant.cli import generating, terminal
from tests.cli.test_commands import secant  # noqa: F401
from tests.generation.scripted import scripted

# ruff: noqa: F811

SPEED = r"Prompt: (\d+) tokens in [\d.]+ s\. New: (\d+) at [\d,.]+ tokens/s\."


@pytest.fixture
def prompts(monkeypatch):
    """Those that reach the model."""
    seen, generation = [], generating.Generation
    monkeypatch.setattr(generating, "Generation", lambda lm, x, *rest: seen.append(x) or generation(lm, x, *rest))
    return seen


@pytest.fixture
def typed(monkeypatch):
    return lambda content: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content), "utf-8"))


def user(text):
    return {"role": "user", "content": text}


def test_the_text_goes_to_stdout_and_the_speed_to_stderr(secant, tmp_path):
    scripted(tmp_path / "lm", "ABCD")
    status, out, err = secant("generate lm x --raw")
    assert (status, out) == (0, "ABCD\n")
    assert re.fullmatch(SPEED, err.strip()).groups() == ("1", "5")
    assert secant("generate lm x --stop C --temperature 0.5 --top-k 3 --seed 1").out == "AB\n"
    assert "Cut off: raise --max-new-tokens" in secant("generate lm x -n 1").err
    report = secant("generate lm x -n 2 --json").json
    assert (report["text"], report["new_tokens"], report["ending"]) == ("AB", 2, "max_new_tokens")


def test_a_template_is_used_unless_raw(secant, tmp_path, prompts, typed):
    scripted(tmp_path / "lm", "AB")
    scripted(tmp_path / "base", "AB", chat_template=None)
    typed(b"\xef\xbb\xbfone\r\ntwo")
    for command in ("lm x", "lm x --raw", "base x", "lm - --system y"):
        assert secant(f"generate {command}").status == 0
    assert prompts == [[user("x")], "x", "x", [{"role": "system", "content": "y"}, user("one\ntwo")]]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("generate model.onnx x", "is no decoder"),
        ("generate base ''", "the prompt is empty"),
        ("generate base x --system y", "needs a chat template"),
        (f"generate base {'x' * 201}", "longer than the model's context of 200"),
        ("chat base", "has no chat template"),
    ],
)
def test_errors_are_one_line(secant, tmp_path, command, message):
    scripted(tmp_path / "base", "AB", chat_template=None)
    status, out, err = secant(command)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_the_models_text_cannot_drive_the_terminal(secant, tmp_path, capsys):
    scripted(tmp_path / "lm", "\x1b[2J\x9b\r\u202e\tA")
    assert secant("generate lm x").out == "\\x1b[2J\\x9b\\r\\u202e\tA\n"
    terminal.print_text("👩\u200d🔬\u00a0\n")
    assert capsys.readouterr().out == "👩\u200d🔬\u00a0\n"


def test_a_chat_remembers_and_ends_with_its_input(secant, tmp_path, prompts, typed):
    scripted(tmp_path / "lm", "AB")
    typed(b"one\r\n\ncaf\xe9")
    status, out, err = secant("chat lm")
    assert (status, out, len(re.findall(SPEED, err))) == (0, "AB\nAB\n", 2)
    assert prompts[1] == [user("one"), {"role": "assistant", "content": "AB"}, user("caf\ufffd")]


def test_a_chat_that_outgrows_the_context_forgets_its_oldest_turns(secant, tmp_path, prompts, typed):
    scripted(tmp_path / "lm", "AB")
    typed("\n".join([*map(str, range(6)), "x" * 300, *map(str, range(6, 12))]).encode())
    status, out, err = secant("chat lm --system S")
    assert (status, out) == (0, "AB\n" * 12)
    assert "are forgotten" in err and err.count("longer than the model's context") == 1
    assert all([x["role"] for x in prompt[:2]] == ["system", "user"] for prompt in prompts)
    assert user("0") not in prompts[-1] and prompts[-1][-1] == user("11")


def test_ctrl_c_ends_an_answer_but_not_a_chat(secant, tmp_path, prompts, typed, monkeypatch):
    def interrupting(text):
        if text == "C":
            raise KeyboardInterrupt
        print(text, end="")

    scripted(tmp_path / "lm", "ABCD")
    monkeypatch.setattr(terminal, "print_text", interrupting)
    assert secant("generate lm x")[:2] == (130, "AB\n")
    typed(b"one\ntwo\n")
    assert secant("chat lm")[:2] == (0, "AB\nAB\n")


def test_an_ascii_terminal_and_a_closed_pipe_give_no_traceback(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    folder = scripted(tmp_path, "A€", context=10**6, repeats=True)
    command = [sys.executable, "-m", "secant", "generate", folder, "x", "-n", "500000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(8) == b"A\\u20acA"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)
