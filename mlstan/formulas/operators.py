"""Formulaic's parser, with operators that limit their expansion and record self-products."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, override

from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator, OrderedSet, Term

from mlstan.exceptions import InputError
from mlstan.tables.transforms import MAX_COEFFICIENTS

_PRODUCT_SYMBOLS = ("*", ":", "/")
_POWER_SYMBOL = "**"
# A later subtraction may remove some terms.
_MAX_TERMS = 2 * MAX_COEFFICIENTS


def create_parser(self_products: list[str]) -> DefaultFormulaParser:
    """Create a parser that appends each term that is multiplied by itself to `self_products`."""
    return DefaultFormulaParser(operator_resolver=_CheckedResolver(self_products))


class _CheckedResolver(DefaultOperatorResolver):  # type: ignore[misc]
    def __init__(self, self_products: list[str]) -> None:
        super().__init__()
        self._self_products = self_products

    @property
    @override
    def operators(self) -> list[Operator]:
        operators: list[Operator] = super().operators
        for operator in operators:
            if operator.symbol in (*_PRODUCT_SYMBOLS, _POWER_SYMBOL):
                expand = partial(self._expand_terms, operator.symbol, operator.to_terms)
                operator.to_terms = expand
        return operators

    def _expand_terms(
        self,
        symbol: str,
        to_terms: Callable[..., Any],
        left: OrderedSet[Term],
        right: OrderedSet[Term],
        context: Mapping[str, Any] | None = None,
    ) -> Any:
        exponent = str(next(iter(right), ""))
        is_power = symbol == _POWER_SYMBOL and exponent.isdecimal() and int(exponent) > 1
        if len(left) == 1 and (is_power or list(left) == list(right)):
            self._self_products += map(str, left)
        if not is_power:
            return _check_term_count(to_terms(left, right, context=context))
        # Formulaic would enumerate all len(left) ** exponent products before it removes duplicates.
        terms = left
        for _ in range(min(int(exponent), len(left)) - 1):
            terms = _check_term_count(OrderedSet(term * other for term in terms for other in left))
        return terms


def _check_term_count(terms: OrderedSet[Term]) -> OrderedSet[Term]:
    if len(terms) > _MAX_TERMS:
        raise InputError(
            f"The formula expands to at least {len(terms):,} terms, and at most {MAX_COEFFICIENTS}"
            " coefficients are allowed. Remove some interactions."
        )
    return terms
