"""Recover unconstrained chains from a fit that the user made with CmdStanPy."""

import re
from collections import defaultdict
from contextlib import suppress

import numpy as np
lazy from cmdstanpy import CmdStanMCMC

from mlstan.backend.model import BoundModel, StanRejectionError
from mlstan.estimators.protocols import Chains
from mlstan.exceptions import InputError
from mlstan.utils.messages import format_names
from mlstan.utils.types import FloatArray

# Losing this fraction of the draws changes a log evidence by at most about as much.
_MAX_INVALID_FRACTION = 0.002
# How closely a sum or a norm must match its constraint in exact values and in rounded ones.
_EXACT_TOLERANCE = 1e-12
_ROUNDED_TOLERANCE = 1e-4
# Rounding next to a bound can change lp__ a lot, so the check uses a quantile of the deviations.
_LP_DEVIATION_QUANTILE = 0.9
_LP_ABSOLUTE_TOLERANCE = 0.005
# CmdStan rounds lp__ to eight significant digits by default.
_LP_RELATIVE_TOLERANCE = 1e-7
_REMEDY = "Sample it again with sig_figs=17, or omit the fit so that mlstan samples the model."


def extract_chains(model: BoundModel, fit: CmdStanMCMC) -> Chains:
    """Convert the post-warm-up draws of a CmdStanPy fit to the unconstrained scale.

    Parameters
    ----------
    model
        The program and data that `fit` is claimed to come from.
    fit
        The result of ``CmdStanModel.sample`` with NUTS.

    Returns
    -------
    Chains
        The unconstrained draws, with the log density of `model` at each.

    Raises
    ------
    InputError
        If `fit` is not from NUTS, is of another program or data, or is too coarsely rounded.
    """
    if not hasattr(fit, "method_variables") or "divergent__" not in fit.column_names:
        raise InputError("The fit must be a CmdStanMCMC from NUTS, as `sample` returns it.")
    names = model.get_names(parameters_only=True)
    table = np.swapaxes(fit.draws(), 0, 1)
    values = table[..., _find_columns(names, list(fit.column_names))].reshape(-1, len(names))
    _restore_exact_constraints(model, names, values)

    points = np.full((len(values), model.dimension), np.nan)
    for point, row in zip(points, values, strict=True):
        with suppress(StanRejectionError):
            point[:] = model.unconstrain(row)
    log_density = model.log_density(points)
    is_valid = np.isfinite(log_density) & np.isfinite(points).all(axis=1)
    if (~is_valid).mean() > _MAX_INVALID_FRACTION:
        raise InputError(
            f"{(~is_valid).sum()} of the fit's {len(is_valid)} draws lie on or outside this model's"
            f" constraints: either they were rounded, or the fit is of another model. {_REMEDY}"
        )
    # Unlike `draws`, `method_variables` includes the warm-up iterations if they were saved.
    lp, is_divergent = (
        table[..., fit.column_names.index(name)] for name in ("lp__", "divergent__")
    )
    _check_log_density(log_density[is_valid], lp.ravel()[is_valid])

    # An invalid draw is replaced by the last valid one, so that the chains keep their length.
    valid_indices = np.where(is_valid, np.arange(len(is_valid)), is_valid.argmax())
    source_indices = np.maximum.accumulate(valid_indices)
    return Chains(
        draws=points[source_indices].reshape(*table.shape[:2], model.dimension),
        log_density=log_density[source_indices].reshape(table.shape[:2]),
        divergences=int(is_divergent.sum()),
    )


def _find_columns(names: list[str], column_names: list[str]) -> list[int]:
    """Return the index in `column_names` of each of `names`."""
    column_indices = {_split_name(name): index for index, name in enumerate(column_names)}
    if missing_names := [name for name in names if _split_name(name) not in column_indices]:
        raise InputError(
            f"The fit has no draws of {format_names(missing_names)}, so it is not of this model and"
            " data. Pass the Stan file and the data that it was sampled with."
        )
    return [column_indices[_split_name(name)] for name in names]


def _split_name(name: str) -> tuple[str, ...]:
    # Stan writes b.1.2 and t:1 where CmdStanPy writes b[1,2] and t.1.
    return tuple(re.findall(r"\w+", name))


def _restore_exact_constraints(model: BoundModel, names: list[str], values: FloatArray) -> None:
    """Renormalise the simplexes, zero-sum vectors and correlation factors in `values`, in place.

    Stan checks them to 1e-8, which eight digits can miss. The constrained slices are detected
    from the values that `model` gives to arbitrary points.
    """
    probe_points = np.random.default_rng(0).uniform(-1, 1, (3, model.dimension))
    probe_values = model.constrain_parameters(probe_points)
    for columns in _list_axis_slices(names):
        exact, rounded = probe_values[:, columns], values[:, columns]
        exact_sum, exact_norm = exact.sum(axis=1), np.linalg.norm(exact, axis=1)
        total = rounded.sum(axis=1, keepdims=True)
        norm = np.linalg.norm(rounded, axis=1, keepdims=True)
        if _are_all_near(exact_sum, 1) and _are_all_near(total, 1, _ROUNDED_TOLERANCE):
            values[:, columns] = rounded / total
        elif _are_all_near(exact_sum, 0) and _are_all_near(total, 0, _ROUNDED_TOLERANCE * norm):
            values[:, columns] = rounded - total / len(columns)
        elif _are_all_near(exact_norm, 1) and _are_all_near(norm, 1, _ROUNDED_TOLERANCE):
            values[:, columns] = rounded / norm


def _are_all_near(
    values: FloatArray, expected: float, tolerance: FloatArray | float = _EXACT_TOLERANCE
) -> bool:
    return bool(np.all(np.abs(values - expected) <= tolerance))


def _list_axis_slices(names: list[str]) -> list[list[int]]:
    """Return the columns of each group of elements whose `names` differ in exactly one index."""
    slices: dict[tuple[str, str], list[int]] = defaultdict(list)
    for column, name in enumerate(names):
        for index in re.finditer(r"\.\d+", name):
            slices[name[: index.start()], name[index.end() :]].append(column)
    return [columns for columns in slices.values() if len(columns) > 1]


def _check_log_density(log_density: FloatArray, fit_lp: FloatArray) -> None:
    """Raise InputError unless `fit_lp`, which lacks constants, is `log_density` plus a constant."""
    differences = log_density - fit_lp
    deviation = np.quantile(np.abs(differences - np.median(differences)), _LP_DEVIATION_QUANTILE)
    if deviation > _LP_ABSOLUTE_TOLERANCE + _LP_RELATIVE_TOLERANCE * np.abs(fit_lp).max():
        raise InputError(
            f"The fit's lp__ is not this model's log density plus a constant (it deviates by "
            f"{deviation:.2g}). The fit is of another model or other data, is too coarsely rounded,"
            f" or has a unit_vector, whose length is not saved. {_REMEDY}"
        )
