"""The undirected graph whose vertices are a study's learners and whose edges are its links."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations


@dataclass(frozen=True)
class LinkGraph:
    """A graph of learners, stored as cliques so that a complete graph takes linear space.

    Attributes
    ----------
    learners
        The names of all learners. Methods return learners in this order.
    groups
        The cliques: every pair of learners in a group is linked.
    """

    learners: tuple[str, ...]
    groups: tuple[tuple[str, ...], ...]

    def find_neighbours(self, members: Iterable[str]) -> list[str]:
        """Return the learners that are linked to one of `members` and are not among them."""
        member_set = set(members)
        linked = {
            name for group in self.groups if not member_set.isdisjoint(group) for name in group
        }
        return [name for name in self.learners if name in linked and name not in member_set]

    def find_component(self, learner: str) -> list[str]:
        """Return the connected component that contains `learner`."""
        component = {learner}
        while neighbours := self.find_neighbours(component):
            component.update(neighbours)
        return [name for name in self.learners if name in component]

    def list_edges(self, members: Iterable[str]) -> list[tuple[str, str]]:
        """Return each edge between two of `members` once."""
        member_set = set(members)
        learner_indices = {name: index for index, name in enumerate(self.learners)}
        edges: list[tuple[str, str]] = []
        for group in self.groups:
            clique = sorted(member_set.intersection(group), key=learner_indices.__getitem__)
            edges.extend(combinations(clique, 2))
        return list(dict.fromkeys(edges))

    def exclude_learners(self, excluded: Iterable[str]) -> LinkGraph:
        """Return the subgraph without the learners in `excluded`."""
        excluded_set = set(excluded)

        def filter_names(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(name for name in names if name not in excluded_set)

        return LinkGraph(filter_names(self.learners), tuple(map(filter_names, self.groups)))

    def iter_connected_sets(self, learner: str) -> Iterator[frozenset[str]]:
        """Yield each connected set that contains `learner` once, in order of size."""
        singleton = frozenset([learner])
        queue = deque([singleton])
        visited = {singleton}
        yield singleton
        while queue:
            members = queue.popleft()
            for neighbour in self.find_neighbours(members):
                superset = members | {neighbour}
                if superset not in visited:
                    visited.add(superset)
                    queue.append(superset)
                    yield superset
