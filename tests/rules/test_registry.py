import re
import sys
from pathlib import Path

from rocmfix import rules
from rocmfix.rules import registry, signal


def test_every_rule_in_the_source_is_found():
    sources = [file.read_text() for file in Path(rules.__file__).parent.rglob("*.py")]
    written = {code for text in sources for code in re.findall(r'^    code="([\w-]+)"', text, re.MULTILINE)}
    assert "dft" in written and written <= registry.BY_CODE.keys()


def test_a_new_file_is_a_new_rule(tmp_path, monkeypatch):
    (tmp_path / "novel.py").write_text(
        "from dataclasses import replace\nfrom rocmfix.rules.signal import dft\nRULE = replace(dft.RULE, code='novel')"
    )
    monkeypatch.setattr(signal, "__path__", [*signal.__path__, str(tmp_path)])
    codes = [rule.code for rule in registry.family("signal")]
    del sys.modules["rocmfix.rules.signal.novel"], signal.novel
    assert codes.count("novel") == 1


def test_the_rules_named_to_come_first_do():
    assert tuple(rule.code for rule in registry.RULES[: len(registry._MISREADINGS)]) == registry._MISREADINGS
    for name, first in registry._FAMILIES.items():
        assert tuple(rule.code for rule in registry.family(name)[: len(first)]) == first
