"""A union-find structure. SciPy has one, but importing it takes longer than a small search."""

from collections.abc import Hashable, Iterable


class DisjointSet[T: Hashable]:
    """A partition of items into subsets. An item is added when it is first mentioned."""

    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def find_root(self, item: T) -> T:
        """Return the representative of the subset that contains `item`."""
        while (parent := self._parents.setdefault(item, item)) != item:
            self._parents[item] = self._parents[parent]
            item = parent
        return item

    def merge_items(self, items: Iterable[T]) -> None:
        """Merge the subsets that contain `items`."""
        roots = [self.find_root(item) for item in items]
        for root in roots[1:]:
            self._parents[root] = roots[0]

    def list_subsets(self) -> list[list[T]]:
        """Return the subsets. Subsets and their items are in order of first mention."""
        subsets: dict[T, list[T]] = {}
        for item in list(self._parents):
            subsets.setdefault(self.find_root(item), []).append(item)
        return list(subsets.values())
