"""The results of MIGraphX's tuning, between jobs."""

import json

import pytest

from rocmfix.runners.migraphx.installs import cache_folder
from rocmfix.runners.migraphx.tuning import TuningCache, is_kept_by_user, variables_for

pytestmark = pytest.mark.usefixtures("machine")
ONE, TWO = [{"name": "op", "problem": "one"}, 1], [{"name": "op", "problem": "two"}, 0]


def dumps(value):
    return json.dumps(value).encode()


def test_runs_add_to_each_other_on_one_build_and_card_only():
    first, second = TuningCache(["build", "card"]), TuningCache(["build", "card"])
    first.add(dumps([ONE]))
    second.add(dumps([TWO]))
    assert sorted(json.loads(first.read()), key=str) == [ONE, TWO]
    assert TuningCache(["build", "other card"]).read() == b"[]"


def test_newer_releases_list_the_results_under_their_device():
    cache, device = TuningCache([]), {"gfx_name": "gfx1201", "cu_count": 32}
    cache.add(dumps([[device, [ONE, [TWO[0], None]]]]))
    assert json.loads(cache.read()) == [[device, [ONE]]]
    cache.add(dumps([[device, [TWO]]]))
    assert json.loads(cache.read()) == [[device, [TWO, ONE]]]


@pytest.mark.parametrize(("own", "kept"), [("", {}), ("{ }", {}), ('{"layout": "last"}', {"layout": "last"})])
def test_the_file_joins_the_users_gpu_options(own, kept):
    variables = variables_for("/a b", {"MIGRAPHX_GPU_OPTIONS": own})
    assert json.loads(variables["MIGRAPHX_GPU_OPTIONS"]) == {**kept, "problem_cache_files": ["/a b"]}
    assert not is_kept_by_user({"MIGRAPHX_GPU_OPTIONS": own})
    assert all(is_kept_by_user({name: value}) for name, value in variables.items())


@pytest.mark.parametrize("text", [b"", b"null", b"{}", b"[[1, 2]]", dumps([ONE])[:-3], dumps([[ONE[0], None]])])
def test_what_is_cut_short_or_unsolved_is_not_kept(text):
    TuningCache([]).add(text)
    assert TuningCache([]).read() == b"[]"


def test_a_damaged_file_holds_nothing_and_is_replaced():
    cache = TuningCache([])
    cache.add(dumps([ONE]))
    [file] = (cache_folder() / "tuning").glob("*/*")
    file.write_text(file.read_text().replace("1]", "7]"))
    assert cache.read() == b"[]"
    cache.add(dumps([TWO]))
    assert json.loads(cache.read()) == [TWO]


def test_a_folder_that_cannot_be_written_is_no_error(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", __file__)
    TuningCache([]).add(dumps([ONE]))
    assert TuningCache([]).read() == b"[]"
