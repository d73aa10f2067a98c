import html
import json
import os
import random
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from itertools import combinations
from xml.etree import ElementTree

import pytest

from rocmfix.report.graph_picture import picture
from tests.report.samples import ALL, CONCAT, FAILED, near, rendered, tensor, with_suffix

INJECTION = '"></title></svg><script>document.title="owned"</script><img src=x>'
BROWSER_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--disable-dev-shm-usage"),
]
# The report allows no scripts, so an outer page measures it in a frame.
MEASURING_PAGE = """<!DOCTYPE html><pre id="result"></pre><script>
function measure(page) {
  const all = (selector) => [...page.querySelectorAll(selector)];
  const box = (element) => element.getBoundingClientRect();
  const within = (inner, outer) => inner.left >= outer.left - 1 && inner.right <= outer.right + 1;
  const fill = (selector) => page.defaultView.getComputedStyle(page.querySelector(selector)).fill;
  document.getElementById("result").textContent = JSON.stringify({
    title: page.title,
    active: all("script, img, link").length,
    stages: all(".stages b").map((each) => each.innerText),
    labels: all("svg text").filter((each) => box(each).width > 0).map((each) => each.textContent),
    spilled: all("svg text").filter((each) => !within(box(each), box(each.parentNode.querySelector("rect")))).length,
    blamedStandsOut: fill(".blamed rect") !== fill(".node:not(.blamed) rect"),
    commandsFit: all(".command").map((each) => each.scrollWidth <= each.clientWidth),
    commands: all(".command").map((each) => each.innerText),
    scrollsSideways: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  });
}
</script><iframe width="420" srcdoc="REPORT" onload="measure(this.contentDocument)"></iframe>"""


def tags(page):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, [name for name, _ in attributes]))
    parser.feed(page)
    return found


def test_the_page_stands_alone():
    page = rendered(ALL, "html")
    assert page.isascii()
    assert not re.search(r'<script|<link|src=|url\(|@import|href="[^#]', page)
    assert page.count("<section") == page.count("</section>")


def test_names_add_no_elements():
    assert tags(rendered(with_suffix(ALL, INJECTION), "html")) == tags(rendered(ALL, "html"))


def random_graph(chance):
    tensors, nodes = [tensor("x", "float32", 1, 3)], []
    for index in range(chance.randint(1, 12)):
        inputs = chance.choices([*tensors, tensor(f"weight{index}", "float32", 8)], k=chance.randint(0, 9))
        outputs = [tensor(f"t{index}.{each}" * chance.randint(1, 9), "int64") for each in range(chance.randint(0, 2))]
        nodes.append(near("Op", f"n{index}", inputs, outputs, blamed=not index))
        tensors += outputs
    return chance.sample(nodes, len(nodes))


def test_boxes_never_overlap_or_leave_the_picture():
    for nodes in [CONCAT.nearby, *(random_graph(random.Random(seed)) for seed in range(60))]:
        svg = ElementTree.fromstring(picture(nodes))
        boxes = [[int(rect.get(key)) for key in ("x", "y", "width", "height")] for rect in svg.iter("rect")]
        assert sum("node" in group.get("class") for group in svg.iter("g")) == len(nodes) <= len(boxes)
        assert all(0 <= x <= int(svg.get("width")) - w and 0 <= y <= int(svg.get("height")) - h for x, y, w, h in boxes)
        for (x, y, w, h), (x2, y2, w2, h2) in combinations(boxes, 2):
            assert x + w <= x2 or x2 + w2 <= x or y + h <= y2 or y2 + h2 <= y


def test_in_a_browser(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    long = replace(FAILED.next_steps[0], command=f"rocmfix fix {'folder/' * 40}model.onnx{' --dim n=1' * 20}")
    report = rendered([replace(FAILED, next_steps=(long,)), with_suffix(FAILED, INJECTION)], "html")
    (page := tmp_path / "page.html").write_text(MEASURING_PAGE.replace("REPORT", html.escape(report)))
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [chromium, *BROWSER_FLAGS, *as_root, f"--user-data-dir={tmp_path}/profile", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r'<pre id="result">(.*?)</pre>', dom)[1]))
    assert seen["title"] == "rocmfix · 2 models: 2 failed."
    assert seen["stages"][:3] == ["validate", "parse", "compile"]
    assert {"Concat", "/Concat_1", "int64[0]", "float32[batch,640,84]"} <= set(seen["labels"])
    assert seen["blamedStandsOut"]
    assert long.command in seen["commands"] and all(seen["commandsFit"])
    assert (seen["active"], seen["spilled"], seen["scrollsSideways"]) == (0, 0, False)
