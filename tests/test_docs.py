"""The manual says what the product does."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from rocmfix.report.rules import manual
from tests.shared import cli, normal
from tests.test_contract import surface

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("readme", ["README.md", "README.zh-CN.md", "docs/dcu.zh-CN.md"])
def test_the_readmes_commands_run_and_print_what_it_shows(readme, case, real, tmp_path):
    case("torch_slice_assign_concat")[0].rename(tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", x=normal(1, 640, 84))
    case("topk_labels_int64")[0].rename(tmp_path / "detector.onnx")
    shutil.copy(ROOT / "fixtures" / "dcu-concat-abort.log", tmp_path / "crash.log")
    text = (ROOT / readme).read_text(encoding="utf-8")
    sessions = re.findall(r"^\$ rocmfix (.*)\n((?:(?!\$ |```).*\n)*)", text, re.MULTILINE)
    listed = [(each, None) for each in re.findall(r"^rocmfix (.*)", text, re.MULTILINE)]
    assert len(sessions) >= 4
    for command, shown in (*sessions, *listed):
        # Naming the plain library hides the simulator, which is slow, from the commands that do not ask for it.
        variables = {"ROCMFIX_CACHE": str(tmp_path)} | ({} if "--arch" in command else {"ROCMFIX_MIGRAPHX": real.path})
        done = cli(*shlex.split(command, comments=True), cwd=tmp_path, env=variables)
        assert done.returncode == (1 if command.startswith("check") else 0), (command, done.stderr)
        for line in (shown or "").splitlines():
            assert all(" ".join(part.split()) in " ".join(done.stdout.split()) for part in line.split("…"))


def test_the_rules_page_is_generated_from_the_rules():
    assert (ROOT / "docs" / "rules.md").read_text(encoding="utf-8") == manual(), "run `make docs`"


def test_every_flag_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    flags = {flag for command, each in surface().items() if command.startswith("rocmfix") for flag in each}
    assert not {flag for flag in flags if not re.search(rf"{flag}(?![\w-])", text)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert not [each for each in targets if not (page.parent / each).exists()]
