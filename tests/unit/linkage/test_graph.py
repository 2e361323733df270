from itertools import combinations

from mlstan.linkage.graph import LinkGraph

# The triangle A, B, C, the path C - D - E, and the isolated vertex F.
GRAPH = LinkGraph(tuple("ABCDEF"), (("C", "A", "B"), ("D", "C"), ("D", "E"), ("B", "A")))


def test_find_neighbours_returns_non_members_in_study_order():
    assert GRAPH.find_neighbours(["C"]) == ["A", "B", "D"]
    assert GRAPH.find_neighbours(["D", "A"]) == ["B", "C", "E"]
    assert GRAPH.find_neighbours(["F"]) == []


def test_find_component_follows_indirect_links():
    assert GRAPH.find_component("E") == list("ABCDE")
    assert GRAPH.find_component("F") == ["F"]


def test_list_edges_returns_each_edge_between_members_once():
    assert GRAPH.list_edges("ABCE") == [("A", "B"), ("A", "C"), ("B", "C")]


def test_exclude_learners_splits_component_at_cut_vertex():
    subgraph = GRAPH.exclude_learners(["C"])
    assert subgraph.learners == tuple("ABDEF")
    assert subgraph.find_component("A") == ["A", "B"]
    assert subgraph.find_component("D") == ["D", "E"]


def test_iter_connected_sets_yields_each_set_once_in_order_of_size():
    connected_sets = ["".join(sorted(members)) for members in GRAPH.iter_connected_sets("A")]
    assert connected_sets == ["A", "AB", "AC", "ABC", "ACD", "ABCD", "ACDE", "ABCDE"]


def test_iter_connected_sets_yields_every_superset_in_complete_graph():
    graph = LinkGraph(tuple("ABCD"), (tuple("ABCD"),))
    expected = {frozenset(["A", *rest]) for size in range(4) for rest in combinations("BCD", size)}
    assert set(graph.iter_connected_sets("A")) == expected
