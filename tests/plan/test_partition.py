import itertools
import math
import random

import pytest

from rocmfix.plan.parts.partition import Edge, halve, partition


def chain(work, sizes):
    """Node i reads tensor i and writes tensor i + 1."""
    last = len(work)
    edges = [Edge(at - 1 if at else None, [at] * (at < last), size, at == last) for at, size in enumerate(sizes)]
    return dict(enumerate(work)), edges


def layout(graph, refused):
    return [(part.is_on_device, part.nodes) for part in partition(*graph, lambda node: node not in refused)]


def test_a_graph_with_nothing_refused_is_one_part_however_light():
    assert layout(chain([1, 1], [1e6] * 3), ()) == [(True, [0, 1])]


def test_an_island_stays_on_the_host_unless_it_pays_for_its_copies():
    sizes = [400] * 6
    assert layout(chain([1e6, 5, 100, 5, 1e6], sizes), {1, 3}) == [(True, [0]), (False, [1, 2, 3]), (True, [4])]
    assert [is_device for is_device, _ in layout(chain([1e6, 5, 1e5, 5, 1e6], sizes), {1, 3})] == [1, 0, 1, 0, 1]


def test_the_cut_is_where_the_fewest_bytes_cross():
    assert layout(chain([1e7, 50, 5], [40, 40, 1e5, 40]), {2}) == [(True, [0]), (False, [1, 2])]
    assert layout(chain([1e7, 50, 5], [40, 1e5, 40, 40]), {2}) == [(True, [0, 1]), (False, [2])]


def test_what_cannot_be_copied_never_crosses():
    assert layout(chain([1e7, 1e7, 5], [4, 4, math.inf, 4]), {2}) == [(True, [0]), (False, [1, 2])]


def test_a_large_mask_is_made_in_the_part_that_reads_it():
    work = {0: 1e7, 1: 1e6, 2: 5, 3: 1e7}
    edges = [Edge(None, [0], 40), Edge(None, [1], 4), Edge(0, [2], 40), Edge(1, [3], 1e5), Edge(2, [3], 40)]
    assert layout((work, [*edges, Edge(3, [], 40, True)]), {2}) == [(True, [0]), (False, [2]), (True, [1, 3])]


def test_halves_meet_at_the_narrowest_place_near_the_middle():
    first, second = halve(*chain([1] * 9, [4, 4, 4, 900, 900, 40, 900, 4, 4, 4]))
    assert (first.nodes[-1], second.nodes[0]) == (4, 5)
    assert [part.is_on_device for part in halve(*chain([1], [4, 4]))] == [False]


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_gives_parts_that_can_run_in_order(seed):
    rng = random.Random(seed)
    work = {node: rng.choice([1, 1e3, 1e6]) for node in range(30)}
    edges = [Edge(None, rng.sample(range(30), 3), 100)]
    for node in work:
        readers = rng.sample(range(node + 1, min(node + 6, 30)), min(rng.randint(1, 2), 29 - node))
        edges.append(Edge(node, readers, rng.choice([4, 400, 4e4]), not readers))
    refused = set(rng.sample(range(30), 4))
    parts = layout((work, edges), refused)
    place = {node: at for at, (_, nodes) in enumerate(parts) for node in nodes}
    assert sorted(itertools.chain(*(nodes for _, nodes in parts))) == list(work)
    assert all(place[edge.writer] <= place[reader] for edge in edges[1:] for reader in edge.readers)
    assert not any(parts[place[node]][0] for node in refused)
    assert all(parts[place[node]][0] for node in work.keys() - refused if work[node] == 1e6)
