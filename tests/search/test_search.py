import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmfix.findings import Difference
from rocmfix.runners.migraphx.outcome import Failure
from rocmfix.search.bisect import OutOfTime, first_failing, narrow
from rocmfix.search.minimize import grow_and_minimize, minimize
from rocmfix.search.signature import Signature

ITEMS = list(range(10, 50))


@given(st.sampled_from([*ITEMS, None]))
def test_bisection_ends_on_the_first_item_that_fails(culprit):
    assert first_failing(ITEMS, lambda prefix: culprit in prefix, lambda _count: None) == culprit


def test_a_bisection_that_is_stopped_gives_the_range_that_it_reached():
    def fails(prefix):
        if len(prefix) not in (20, 30):
            raise OutOfTime
        return 33 in prefix

    with pytest.raises(OutOfTime) as stop:
        first_failing(ITEMS, fails, lambda _count: None)
    assert stop.value.suspects == tuple(range(30, 40))


@given(st.sets(st.sampled_from(ITEMS), min_size=1, max_size=3))
def test_minimizing_keeps_only_what_the_failure_needs(needed):
    assert set(minimize(ITEMS, needed.issubset)) == needed
    assert set(grow_and_minimize(ITEMS, needed.issubset)) == needed


def test_growing_gives_up_where_even_all_items_pass():
    assert grow_and_minimize(ITEMS, lambda _kept: False) is None


def test_a_failure_is_the_same_whatever_its_sizes_and_paths():
    first = Signature.of(Failure("parse", "exception", "a.cpp:7: read: {2, 3} from /one/w.bin does not fit"))
    assert first.matches(Failure("parse", "exception", "a.cpp:7: read: {640} from /two/w.bin does not fit"))
    assert not first.matches(Failure("parse", "exception", "b.cpp:9: read: {2, 3} from /one/w.bin does not fit"))
    assert not first.matches(Difference(tensor="y", kind="values", summary=""))
    assert not first.matches(None)


@given(st.sampled_from(ITEMS[:-2]))
def test_narrowing_keeps_a_group_together_wherever_it_lies(first):
    group, tried = {first, first + 2}, []
    stretch = narrow(ITEMS, lambda items: tried.append(len(items)) or group.issubset(items))
    assert group.issubset(stretch) and len(stretch) <= 4
    assert sum(tried) < 4 * len(ITEMS)
