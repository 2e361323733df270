"""Determine which data of a program are observations, unless the user has declared them."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from mlstan.stan.analysis import ProgramAnalysis
from mlstan.stan.contributions import Contribution
from mlstan.stan.dataflow import get_distribution_name
from mlstan.stan.distributions import is_discrete
from mlstan.stan.prior_extraction import CDF_SUFFIXES
from mlstan.stan.provenance import SIZE_PREFIX, Path
from mlstan.stan.syntax import Expr


class Observations:
    """The observations of the program of `analysis`. `declared` is the learner's `observed`.

    Attributes
    ----------
    variates
        The observations that are the variate of a density.
    names
        All data variables that are observations.
    """

    def __init__(self, analysis: ProgramAnalysis, declared: frozenset[str] | None) -> None:
        self._analysis, self._provenance = analysis, analysis.provenance
        self.declared = declared
        self._parts = [
            part
            for part in analysis.contributions
            if self._provenance.find_parameters(part.exprs) and not part.is_jacobian
        ]
        self.variates = frozenset({*self.find_variate_data(call) for _, call in self._calls})
        if declared is not None:
            self.names = declared.intersection(self._provenance.data)
            self.variates &= self.names
        elif self.variates:
            self.names = self.variates | {*self._iter_censored_data()}
        else:
            self.names = frozenset(self._infer_from_formulas())

    @cached_property
    def densities(self) -> list[Expr]:
        """The density calls whose variate is an observation."""
        return [call for _, call in self._calls if self.find_variate_data(call) & self.names]

    def iter_calls(self, part: Contribution) -> Iterator[Expr]:
        """Yield the density that contains `part`, and the densities that `part` calls."""
        if part.density:
            yield part.density
        for node in (*self._provenance.iter_nodes(factor) for factor in part.factors):
            if call := self._analysis.inlined.get_density_call(node):
                yield call

    def iter_cdf_calls(self, part: Contribution) -> Iterator[Expr]:
        """Yield the calls of distribution functions in `part`."""
        for node in self._provenance.iter_nodes(part.expr):
            if node.is_call and node.text.endswith((*CDF_SUFFIXES, "_cdf")):
                yield node

    def find_variate_data(self, call: Expr) -> frozenset[str]:
        """Return the data in the variate of `call`, unless arithmetic mixes it with parameters."""
        provenance, variate = self._provenance, call.args[:1]
        if not provenance.is_copy(variate[0]):
            return frozenset()
        names = provenance.find_data(variate, Path.VALUES)
        if names or provenance.find_parameters(variate):
            return names
        # The variate is a count that indices or conditions on data produce, or is itself a size.
        if names := provenance.find_data(variate):
            return names
        sizes = provenance.find_sources(variate, Path.VALUES)
        return sizes if is_discrete(get_distribution_name(call.text)) else frozenset()

    def is_outcome_distribution(self, call: Expr) -> bool:
        """Return whether `call` has the family and the parameters of an observation's density."""
        provenance = self._provenance
        return any(
            get_distribution_name(density.text).split("_id_glm")[0]
            == get_distribution_name(call.text)
            and provenance.find_parameters(density.args) & provenance.find_parameters(call.args)
            for _, density in self._calls
            if self.find_variate_data(density) & self.variates
        )

    def find_counts(self, part: Contribution) -> frozenset[str]:
        """Return the data that determine how many times `part` is added."""
        provenance = self._provenance
        sources = provenance.find_sources(part.weights + part.context.loops)
        sources |= set(filter(provenance.is_container, provenance.find_sources(part.exprs)))
        counts = {name.removeprefix(SIZE_PREFIX) for name in sources} & provenance.data.keys()
        counts -= provenance.find_size_sources(provenance.parameters) & provenance.size_names
        return frozenset(
            name for name in counts if self._is_integer(name) or SIZE_PREFIX + name in sources
        )

    @cached_property
    def _calls(self) -> list[tuple[Contribution, Expr]]:
        return [(part, call) for part in self._parts for call in self.iter_calls(part)]

    def _iter_censored_data(self) -> Iterator[str]:
        """Yield the data in censored observations, and the counts of a constant observation."""
        provenance = self._provenance
        for part, call in self._calls:
            is_literal = not provenance.find_sources(call.args[:1])
            if is_literal and is_discrete(get_distribution_name(call.text)):
                yield from self.find_counts(part)
        for part in self._parts:
            for call in self.iter_cdf_calls(part):
                if part.sign < 0 or not self.is_outcome_distribution(call):
                    continue
                yield from self.find_counts(part) & provenance.find_sources(
                    part.weights + part.context.loops
                )
                if not provenance.find_parameters(call.args[:1]):
                    yield from provenance.find_data(call.args[:1], Path.VALUES)
                else:
                    # The limit is an argument, as in normal_lcdf(X * beta | limit, sigma).
                    yield from filter(provenance.is_container, provenance.find_data(call.args[1:]))

    def _infer_from_formulas(self) -> set[str]:
        """Return the data of a hand-written likelihood, if only one set of terms can be that."""
        provenance = self._provenance
        candidates = [
            (part, inputs)
            for part in self._parts
            if not self._has_parameter_variate(part) and (inputs := self._find_formula_data(part))
        ]
        # A count times a logarithm may be the normalising constant of the other terms.
        kernels = [entry for entry in candidates if not self._is_count_term(entry[0])] or candidates
        container_sizes = [
            sizes for _, names in kernels if (sizes := set(self._iter_leading_sizes(names)))
        ]
        if container_sizes:
            kernels = [entry for entry in kernels if any(map(provenance.is_container, entry[1]))]
            common_sizes = set.intersection(*container_sizes)
            # The constants of a prior have the size of a parameter, as observations may too.
            parameter_sizes = {*each.type.shape[:1] for each in provenance.parameters.values()}
            if not frozenset.intersection(*(names for _, names in kernels)):
                common_sizes -= parameter_sizes
            if not common_sizes:
                return set()
            names = {
                name
                for name in {*names for _, names in kernels}
                if common_sizes.intersection(self._iter_leading_sizes([name]))
            }
        else:
            all_names = {*names for _, names in kernels}
            is_count_model = all(map(self._is_integer, all_names))
            name_sets = [set(names) for _, names in kernels]
            is_unique = len(kernels) == 1 or (
                is_count_model and name_sets and set.intersection(*name_sets)
            )
            has_literal_observation = any(
                not provenance.find_sources(call.args[:1]) for _, call in self._calls
            )
            names = all_names if is_unique and not has_literal_observation else set()
        statements = {part.root.statement for part, _ in kernels} if names else set()
        for part, counts in candidates:
            if part.root.statement in statements and self._is_count_term(part):
                names |= counts
        return names

    def _find_formula_data(self, part: Contribution) -> frozenset[str]:
        """Return the data of `part`, without the scalars that only switch it on or repeat it."""
        provenance = self._provenance
        sources = provenance.find_sources(part.factors, Path.VALUES).intersection(provenance.data)
        sources -= provenance.find_size_sources(provenance.parameters) & provenance.size_names
        return sources | set(filter(provenance.is_container, provenance.find_sources(part.exprs)))

    def _has_parameter_variate(self, part: Contribution) -> bool:
        provenance = self._provenance
        return any(
            provenance.find_parameters(call.args[:1])
            and not provenance.find_data(call.args[:1], Path.VALUES)
            for call in self.iter_calls(part)
        )

    def _is_count_term(self, part: Contribution) -> bool:
        names = self._find_formula_data(part)
        return (
            part.expr.text == "log"
            and not self._provenance.find_data((part.expr,))
            and all(
                self._is_integer(name) and not self._provenance.is_container(name) for name in names
            )
        )

    def _is_integer(self, name: str) -> bool:
        return self._provenance.data[name].type.name == "int"

    def _iter_leading_sizes(self, names: Iterable[str]) -> Iterator[Expr]:
        for name in names:
            yield from self._provenance.data[name].type.shape[:1]
