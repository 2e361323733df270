from mlstan import Link
from mlstan.linkage.sharing import PRIVATE


def get_vector_elements(sharing):
    return {name: elements["b"].tolist() for name, elements in sharing.elements.items() if elements}


def test_build_sharing_merges_elements_transitively(create_plan):
    sharing = create_plan(
        Link({"A": "b[1]", "B": "b[2]"}),
        Link({"C": "b[3]", "D": "b[1]"}),
        Link({"B": "b[2]", "C": "b[3]"}),
    ).sharing
    assert sharing.references == [[("A", "b", 0), ("B", "b", 1), ("C", "b", 2), ("D", "b", 0)]]
    assert sharing.get_element_names("C") == {0: "b[3]"}


def test_build_sharing_numbers_elements_in_order_of_first_selection(create_plan):
    sharing = create_plan(
        Link({"A": "b[{3, 1}]", "B": "b[1:2]"}), Link({"C": "b[1:2]", "B": "b[2:3]"})
    ).sharing
    assert get_vector_elements(sharing) == {
        "A": [1, PRIVATE, 0],
        "B": [0, 1, 2],
        "C": [1, 2, PRIVATE],
    }
    assert [elements.tolist() for _, elements in sharing.tie_elements] == [[0, 1], [1, 2]]


def test_build_sharing_separates_disconnected_edges_of_one_link(create_plan):
    sharing = create_plan(Link("b[1]", edges=[("A", "B"), ("C", "D")])).sharing
    assert [sharing.get_learner_names(element) for element in (0, 1)] == [{"A", "B"}, {"C", "D"}]
    assert [elements.tolist() for _, elements in sharing.tie_elements] == [[0], [1]]


def test_build_sharing_lists_tie_once_if_its_edges_are_connected(create_plan):
    sharing = create_plan(Link("b[1]", edges=[("A", "B"), ("C", "D"), ("B", "C")])).sharing
    assert [elements.tolist() for _, elements in sharing.tie_elements] == [[0]]
