"""Type aliases that several packages use."""

from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

type BoolArray = NDArray[np.bool_]
type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type FilePath = str | PathLike[str]
type Shape = tuple[int, ...]
type Variables = dict[str, NDArray[Any]]
"""Draws by variable name. The first axis of each array runs over draws."""
