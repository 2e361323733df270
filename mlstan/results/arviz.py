"""Convert draws and observations to the groups of ArviZ's schema."""

from collections.abc import Mapping

import numpy as np
lazy import xarray as xr

from mlstan.config.limits import LOG_LIK
from mlstan.utils.types import Variables

_SAMPLE_DIMENSIONS = ("chain", "draw")


def build_data_tree(groups: Mapping[str, Variables], chain_count: int) -> xr.DataTree:
    """Return the non-empty `groups`. All but `observed_data` have draws on their first axis."""
    datasets = {
        group: _build_dataset(variables, None if group == "observed_data" else chain_count)
        for group, variables in groups.items()
        if variables
    }
    observed, log_likelihood = groups["observed_data"], groups["log_likelihood"]
    if len(observed) == 1 and log_likelihood:
        ((name, values),) = observed.items()
        if np.shape(values) == log_likelihood[LOG_LIK].shape[1:]:
            # ArviZ pairs the groups by name. As a coordinate, `log_lik` is no second variable.
            dataset = _build_dataset({name: log_likelihood[LOG_LIK]}, chain_count)
            (array,) = dataset.values()
            datasets["log_likelihood"] = dataset.assign_coords({LOG_LIK: array.variable})
    return xr.DataTree.from_dict(datasets)


def _build_dataset(variables: Variables, chain_count: int | None) -> xr.Dataset:
    sample_dimensions = _SAMPLE_DIMENSIONS if chain_count else ()
    arrays = {}
    for variable_name, values in variables.items():
        name = variable_name.replace("/", "\N{DIVISION SIGN}")  # A slash is a path in a DataTree.
        if name in _SAMPLE_DIMENSIONS:
            name += "_"
        array = np.asarray(values)
        if chain_count:
            array = array.reshape(chain_count, len(array) // chain_count, *array.shape[1:])
        axes = range(array.ndim - len(sample_dimensions))
        dimensions = [*sample_dimensions, *(f"{name}_dim_{axis}" for axis in axes)]
        coordinates = dict(zip(dimensions, map(range, array.shape), strict=True))
        arrays[name] = xr.DataArray(array, coordinates, dimensions)
    return xr.Dataset(arrays, attrs={"sample_dims": list(sample_dimensions)})
