"""Serialise a learner's data as the integer and real arrays that the packed program reads."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from mlstan.codegen.variables import is_statically_checked
from mlstan.learners.base import ResolvedLearner
from mlstan.stan.data import iter_leaf_values
from mlstan.stan.layout import flatten_array

# Replaces the sizes of an empty array, of which JSON cannot record the whole shape.
_UNKNOWN_SIZE = -1


@dataclass(frozen=True)
class SerialisedNumbers:
    """`count` numbers as JSON `text`, in which a comma follows every number."""

    count: int
    text: str


@dataclass(frozen=True)
class FlatData:
    """A learner's data in declaration order, serialised once and reused for every linkage set.

    `integers` also holds each array size that only the Stan program can check.
    """

    integers: SerialisedNumbers
    reals: SerialisedNumbers


def flatten_learner_data(learner: ResolvedLearner) -> FlatData:
    """Serialise the data variables of `learner`."""
    integers: list[int] = []
    reals: list[float] = []
    for declaration in learner.analysis.program.data:
        leaves = declaration.type.iter_leaves(declaration.name)
        arrays = iter_leaf_values(declaration.type, learner.data[declaration.name])
        for (_, leaf_type), array in zip(leaves, arrays, strict=True):
            for axis, size in enumerate(leaf_type.shape):
                if not is_statically_checked(size):
                    integers.append(array.shape[axis] if array.size else _UNKNOWN_SIZE)
            if array.size:
                destination = integers if leaf_type.name == "int" else reals
                destination.extend(flatten_array(array, leaf_type).tolist())
    return FlatData(_serialise_numbers(integers), _serialise_numbers(reals))


def append_flat_data(json_object: str, flat_data: Sequence[FlatData]) -> str:
    """Add the concatenation of `flat_data` to `json_object`, as `ml_ints` and `ml_reals`.

    Each array ends in a padding value, because Stan rejects an empty slice at an array's end.
    """
    arrays = {
        "int": [data.integers for data in flat_data],
        "real": [data.reals for data in flat_data],
    }
    fragments = [json_object.removesuffix("}")]
    for type_name, segments in arrays.items():
        padded_count = sum(segment.count for segment in segments) + 1
        fragments.append(f',"ml_{type_name}_count":{padded_count},"ml_{type_name}s":[')
        fragments.extend(segment.text for segment in segments)
        fragments.append("0]")
    return "".join([*fragments, "}"])


def _serialise_numbers(values: Sequence[float]) -> SerialisedNumbers:
    if not values:
        return SerialisedNumbers(0, "")
    return SerialisedNumbers(len(values), json.dumps(values, separators=(",", ":"))[1:-1] + ",")
