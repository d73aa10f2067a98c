from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from tests.report.samples import ALL, FAILED, rendered, with_suffix
from tests.report.snapshot import assert_snapshot

MARKUP = [
    "<img src=x onerror=alert(1)>",
    " [a](https://example.invalid) ![b](c)",
    " **bold** _it_ ~~gone~~ &lt;",
    "| cell \\| cell",
    "` <b> `` <i>",
    "\n```\n# heading\n- item",
]


def parsed(text):
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    return [token for block in blocks for token in (block, *(block.children or ()))]


def structure(text):
    return [token.type for token in parsed(text) if token.type not in ("text", "code_inline")]


def test_snapshot():
    assert_snapshot("several.md", rendered(ALL, "markdown", several=True))


@pytest.mark.parametrize("markup", MARKUP)
def test_names_add_no_markup(markup):
    assert structure(rendered(with_suffix(ALL, markup), "markdown")) == structure(rendered(ALL, "markdown"))


@pytest.mark.parametrize("summary", ["- item", "1. item", "# title", "> quote", "---", "    code", "2 errors."])
def test_a_paragraph_stays_a_paragraph(summary):
    text = rendered([replace(FAILED, summary=summary)], "markdown")
    assert structure(text) == structure(rendered([FAILED], "markdown"))
    assert summary.strip() in [token.content for token in parsed(text) if token.type == "text"]


@pytest.mark.parametrize("name", ["@someone", "#12", "https://example.invalid", "www.example.invalid", ":tada:"])
def test_what_github_would_link_is_set_as_code(name):
    assert f"Node `{name}` failed" in rendered([replace(FAILED, summary=f"Node {name} failed")], "markdown")
