"""Trace an expression of an inlined program back to the data and parameters that it comes from."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto

from mlstan.stan.dataflow import SIZE_FUNCTIONS
from mlstan.stan.inlining import InlinedProgram
from mlstan.stan.syntax import Expr, Program, get_declarations

SIZE_PREFIX = "#"
"""The source `#y` is the size of `y`."""

_AGGREGATE_FUNCTIONS = frozenset({"mean", "sd", "variance", "quantile", "min", "max", "sum"})
_COPY_FUNCTIONS = frozenset({
    "append_array", "append_col", "append_row", "block", "col", "head", "row", "segment", "tail",
    "to_array_1d", "to_matrix", "to_row_vector", "to_vector",
})  # fmt: skip
# After their first argument, these functions take only sizes and positions.
_SIZED_FUNCTIONS = (
    "block",
    "col",
    "head",
    "row",
    "segment",
    "sub_col",
    "sub_row",
    "tail",
    "to_matrix",
)
_SIZED_PREFIXES = ("rep_", "zeros_", "ones_", "identity_")


class Path(Enum):
    """The dependencies that a search follows."""

    ALL = auto()
    """Values, indices, sizes, conditions and loop ranges."""
    VALUES = auto()
    """Values only."""
    UNAGGREGATED = auto()
    """All but those through a summary of data, such as `mean(y)`."""


class Provenance:
    """The sources of the expressions of `inlined`, which is a form of `program`.

    Attributes
    ----------
    data, parameters
        The declarations of the sources, by name.
    size_names
        The scalar data variables that determine the size of a declared variable.
    """

    def __init__(self, program: Program, inlined: InlinedProgram) -> None:
        self.data = get_declarations(program.data)
        self.parameters = get_declarations(program.parameters)
        self._inlined = inlined
        self._cache: dict[tuple[Expr, Path], frozenset[str]] = {}
        self.size_names = frozenset(
            name
            for name in self.find_size_sources(self.data | self.parameters)
            if name in self.data and not self.is_container(name)
        )

    def find_sources(self, exprs: Iterable[Expr], path: Path = Path.ALL) -> frozenset[str]:
        """Return the data, parameters and sizes that `exprs` depend on along `path`."""
        sources: set[str] = set()
        for expr in exprs:
            if (expr, path) not in self._cache:
                self._cache[expr, path] = frozenset()  # Ends a recursion through a size.
                self._cache[expr, path] = frozenset(self._iter_sources(expr, path))
            sources |= self._cache[expr, path]
        return frozenset(sources)

    def find_parameters(self, exprs: Iterable[Expr]) -> frozenset[str]:
        """Return the parameters that `exprs` depend on."""
        return self.find_sources(exprs).intersection(self.parameters)

    def find_data(self, exprs: Iterable[Expr], path: Path = Path.ALL) -> frozenset[str]:
        """Return the data that `exprs` depend on along `path`, except `size_names`."""
        return self.find_sources(exprs, path).intersection(self.data) - self.size_names

    def find_size_sources(self, names: Iterable[str]) -> frozenset[str]:
        """Return the sources of the sizes of the data variables or parameters `names`."""
        declarations = self.data | self.parameters
        sources: set[str] = set()
        for name in names:
            for _, leaf_type in declarations[name].type.iter_leaves(name):
                sources |= {SIZE_PREFIX + name, *self.find_sources(leaf_type.shape)}
        return frozenset(sources)

    def is_container(self, name: str) -> bool:
        """Return whether the source `name` is a data variable that is not a scalar."""
        return name in self.data and bool(
            self.data[name].type.shape or self.data[name].type.members
        )

    def iter_nodes(self, expr: Expr, path: Path = Path.VALUES) -> Iterator[Expr]:
        """Yield the nodes of `expr`, and of the definitions of its variables, along `path`."""
        stack, visited_names = [expr], set()
        while stack:
            yield (node := stack.pop())
            if node.kind != "name":
                stack += self._list_operands(node, path)
            elif node.text not in visited_names:
                visited_names.add(node.text)
                for definition in self._inlined.definitions.get(node.text, ()):
                    stack.append(definition.value)
                    if path is not Path.VALUES:
                        context = definition.context
                        stack += definition.indices + context.conditions + context.loops

    def is_copy(self, expr: Expr, visited_names: frozenset[str] = frozenset()) -> bool:
        """Return whether each element of `expr` is an element of a parameter, or is data."""
        if expr.text in visited_names or not self.find_parameters((expr,)):
            return True
        if expr.kind == "name":
            return all(
                definition.operator in ("=", "in")
                and self.is_copy(definition.value, visited_names | {expr.text})
                for definition in self._inlined.definitions.get(expr.text, ())
            )
        is_copy = expr.kind in ("index", "paren", "transpose", "array", "row", "member")
        return (is_copy or expr.text in _COPY_FUNCTIONS) and all(
            self.is_copy(arg, visited_names) for arg in expr.args
        )

    def _iter_sources(self, expr: Expr, path: Path) -> Iterator[str]:
        for node in self.iter_nodes(expr, path):
            if node.kind == "name" and (node.text in self.data or node.text in self.parameters):
                yield node.text
            elif node.is_call and node.text in SIZE_FUNCTIONS and path is not Path.VALUES:
                names = self.find_sources(node.args, Path.VALUES)
                yield from (SIZE_PREFIX + name for name in names)

    def _list_operands(self, node: Expr, path: Path) -> tuple[Expr, ...]:
        if node.is_call and node.text in SIZE_FUNCTIONS:
            return ()
        if path is Path.VALUES and (node.kind == "index" or _has_size_arguments(node)):
            return () if node.text.startswith(("zeros_", "ones_", "identity_")) else node.args[:1]
        is_aggregate = node.is_call and node.text in _AGGREGATE_FUNCTIONS and len(node.args) < 3
        if path is Path.UNAGGREGATED and is_aggregate and not self.find_parameters(node.args):
            return ()
        return node.args


def _has_size_arguments(node: Expr) -> bool:
    return node.is_call and (node.text in _SIZED_FUNCTIONS or node.text.startswith(_SIZED_PREFIXES))
