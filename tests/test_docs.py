"""The README and the manual run as written."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

import secant as sc

ROOT = Path(__file__).parent.parent


def pages_with(kind):
    pages = sorted((ROOT / "docs").rglob("*.md"))
    return [page.relative_to(ROOT / "docs").as_posix() for page in pages if f"```{kind}" in page.read_text("utf-8")]


CHECKED_BELOW = {"fine-tuning.md", "language-models.md", "models.md"}
CHANGING_THE_PROCESS = {"array-api.md", "extending.md", "formats/keras-notes.md"}


@pytest.mark.parametrize("page", pages_with("pycon"))
def test_a_page_shows_what_its_examples_give(page):
    path = str(ROOT / "docs" / page)
    result = doctest.testfile(path, module_relative=False, optionflags=doctest.ELLIPSIS, encoding="utf-8")
    assert result.attempted and not result.failed


def code_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_readmes_code_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sc.random.seed(0)
    names = {}
    exec("\n".join(code_blocks("README.md")), names)
    assert capsys.readouterr().out.splitlines()[0] == " leaves at six." and (tmp_path / "tuned.gguf").exists()
    assert float(names["slope"](sc.zeros(1))[0]) == 1


def test_the_page_on_models_runs():
    names = {}
    exec("\n".join(code_blocks("docs/models.md")), names)
    assert names["gradients"].keys() == names["model"].parameters().keys()


@pytest.mark.parametrize("page", [page for page in pages_with("python") if page not in CHECKED_BELOW])
def test_the_assertions_on_a_page_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sc.random.seed(0)
    code = "\n".join(code_blocks(f"docs/{page}"))
    subprocess.run([sys.executable, "-c", code], check=True) if page in CHANGING_THE_PROCESS else exec(code, {})


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for link in re.findall(r"\]\((?!https?:)([\w./-]+\.(?:md|rst|svg)|LICENSE)(?:#[\w-]+)?\)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest.*$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()


def test_the_example_finds_the_words_that_matter():
    printed = subprocess.check_output([sys.executable, ROOT / "examples/similar_words.py"], text=True)
    gains = {word: float(gain) for word, gain in re.findall(r"^ +(\w+) ([+-]\d\.\d+)", printed, re.MULTILINE)}
    assert set(sorted(gains, key=gains.get)[-2:]) == {"antibiotics", "bacterial"}


def test_the_fine_tuning_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(code_blocks("docs/fine-tuning.md")), names)
    assert names["history"]["loss"][-1] < 0.8 * names["history"]["loss"][0]
    assert len(names["gradients"]) == 2 * 12 + 2 and (tmp_path / "reviews.onnx").exists()


def test_the_page_on_language_models_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sc.random.seed(0)
    exec("\n".join(code_blocks("docs/language-models.md")), {})
    assert (tmp_path / "tuned/model.safetensors").exists()


def test_the_tuned_minilm_sorts_new_requests_in_onnx_runtime(tmp_path):
    printed = subprocess.check_output([sys.executable, ROOT / "examples/fine_tune_minilm.py"], text=True, cwd=tmp_path)
    assert int(re.search(r"sorts (\d+) of 12", printed)[1]) >= 11
    assert float(re.search(r"differ from secant's by (\S+)\.", printed)[1]) < 1e-4


def test_grad_cam_finds_the_bow_tie(tmp_path):
    printed = subprocess.check_output([sys.executable, ROOT / "examples/grad_cam.py"], text=True, cwd=tmp_path)
    assert re.match(r"bow tie: \d+%, mostly from row 5 and column 3", printed) and (tmp_path / "grad_cam.png").exists()
