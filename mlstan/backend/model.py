"""A compiled program bound to its data, as functions of the unconstrained parameters."""

import copy
import ctypes
import math
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bridgestan
import numpy as np
from numpy.typing import ArrayLike

from mlstan.backend.processes import get_available_core_count, raise_if_cancelled
from mlstan.backend.sampler import NutsRequest, run_nuts
from mlstan.estimators.protocols import Chains, SamplerTuning
from mlstan.exceptions import ComputationError
from mlstan.utils.types import FloatArray
lazy from mlstan.backend.cmdstanpy_sampler import run_nuts_with_cmdstanpy

BRIDGESTAN_VERSION = tuple(bridgestan.__version__.split(".")[:3])  # type: ignore[attr-defined]

# Python handles Ctrl-C only between calls into the library.
_POINTS_PER_CALL = 256
# Slow log densities are divided among the cores, in chunks that take about this long.
_SECONDS_PER_CHUNK = 0.02
_MIN_POINTS_PER_CHUNK = 4


class StanRejectionError(ComputationError):
    """Stan threw an exception. The message is Stan's, and gives the line in 'model.stan'."""


@dataclass(frozen=True)
class CompiledProgram:
    """The CmdStan executable and the BridgeStan library of one program."""

    executable: Path
    library: Path


@dataclass
class RejectionLog:
    """The number of draws whose generated quantities Stan rejected, and its first message."""

    count: int = 0
    first_message: str = ""


class BoundModel:
    """A program with its data. The log density includes its constants and its Jacobian.

    Parameters
    ----------
    compiled
        The compiled program.
    data
        The data, as text in CmdStan's JSON format.
    blocks
        A block number for each unconstrained coordinate, which makes Hessians cheaper. Each block
        is contiguous, and two blocks have no second derivative in common. -1 marks a coordinate
        that may interact with any other.

    Attributes
    ----------
    dimension
        The number of unconstrained coordinates.
    printed_output
        What ``print()`` wrote in transformed data.
    sampler_statistics
        On a view from `with_cmdstanpy`, the method variables of the latest call of `sample`, such
        as ``lp__`` and ``divergent__``, each of shape [chains, draws]. Otherwise empty.

    Raises
    ------
    StanRejectionError
        If Stan rejects `data`.
    """

    def __init__(self, compiled: CompiledProgram, data: str, blocks: tuple[int, ...] = ()) -> None:
        self.compiled = compiled
        self.data = data
        self.sampler_statistics: dict[str, FloatArray] = {}
        self._uses_cmdstanpy = False
        self._seconds_per_point = math.inf
        with _translate_bridgestan_errors():
            self._stan_model = bridgestan.StanModel(
                compiled.library, data, capture_stan_prints=False, warn=False
            )
        self._handle = ctypes.c_void_p(self._stan_model.model)
        self.dimension: int = self._stan_model.param_unc_num()
        library = self._stan_model.stanlib
        if blocks:
            block_ids = self._validate_array(blocks, ndim=1).astype(np.intc)
            library.mlstan_set_hessian_blocks(self._handle, block_ids.ctypes)
        library.mlstan_get_printed_output.restype = ctypes.c_char_p
        self.printed_output = _decode_text(library.mlstan_get_printed_output(self._handle))

    def log_density(self, points: ArrayLike) -> FloatArray:
        """Return the log density at each row of `points`.

        It is -inf where Stan rejects the point or gives no finite value. Any other Stan error,
        such as an index out of range, raises StanRejectionError.
        """
        rows = self._validate_array(points, ndim=2)
        chunk_size = max(int(_SECONDS_PER_CHUNK / self._seconds_per_point), _MIN_POINTS_PER_CHUNK)
        if len(rows) < 2 * chunk_size or get_available_core_count() == 1:
            return self._evaluate_chunk(rows)
        if self._seconds_per_point == math.inf:
            # The first chunk measures the time for each point, which sizes the later chunks.
            first_values = self._evaluate_chunk(rows[:chunk_size])
            return np.append(first_values, self.log_density(rows[chunk_size:]))
        with ThreadPoolExecutor(get_available_core_count()) as pool:
            chunks = np.array_split(rows, len(rows) // chunk_size)
            return np.concatenate(list(pool.map(self._evaluate_chunk, chunks)))

    def gradient(self, point: ArrayLike) -> tuple[float, FloatArray]:
        """Return the log density and its gradient at `point`."""
        raise_if_cancelled()
        with _translate_bridgestan_errors():
            log_density, gradient = self._stan_model.log_density_gradient(
                self._validate_array(point, ndim=1), propto=False, jacobian=True
            )
        return log_density, np.asarray(gradient)

    def hessian(self, point: ArrayLike) -> tuple[float, FloatArray, FloatArray]:
        """Return the log density, its gradient and its finite-difference Hessian at `point`."""
        raise_if_cancelled()
        with _translate_bridgestan_errors():
            log_density, gradient, hessian = self._stan_model.log_density_hessian(
                self._validate_array(point, ndim=1), propto=False, jacobian=True
            )
        return log_density, np.asarray(gradient), np.asarray(hessian)

    def get_names(self, *, parameters_only: bool = False) -> list[str]:
        """Return the name of each constrained element, such as ``b.1.2``.

        Transformed parameters and generated quantities are included unless `parameters_only`.
        """
        include_all = not parameters_only
        names = self._stan_model.param_names(include_tp=include_all, include_gq=include_all)
        return [name for name in names if name]

    def get_unconstrained_names(self) -> list[str]:
        """Return the name of each unconstrained coordinate."""
        return [name for name in self._stan_model.param_unc_names() if name]

    def constrain(
        self, points: ArrayLike, seed: int, *, rejections: RejectionLog | None = None
    ) -> FloatArray:
        """Compute the parameters, transformed parameters and generated quantities of draws.

        Parameters
        ----------
        points
            One unconstrained point in each row.
        seed
            The seed of the generated quantities' random numbers.
        rejections
            If given, a draw whose generated quantities throw a domain error gets NaN for all of
            them, as in CmdStan, and is added to this log.

        Returns
        -------
        FloatArray
            A row for each point, with the columns that `get_names` lists.

        Raises
        ------
        StanRejectionError
            If Stan throws an error that `rejections` does not record.
        """
        rows = self._validate_array(points, ndim=2)
        values = np.empty((len(rows), len(self.get_names())))
        is_rejected = np.zeros(len(rows), dtype=np.bool_)
        rng = self._stan_model.new_rng(seed % 2**32)
        first_message = ctypes.c_char_p()
        for batch in _iterate_batches(len(rows)):
            self._call_adapter(
                "mlstan_constrain_batch",
                len(rows[batch]),
                rows[batch].ctypes,
                values[batch].ctypes,
                values.shape[1],
                ctypes.c_void_p(rng.ptr),
                is_rejected[batch].ctypes,
                ctypes.byref(first_message),
            )
            if rejected_count := int(is_rejected[batch].sum()):
                message = _decode_text(first_message.value).strip()
                if rejections is None:
                    raise StanRejectionError(message)
                rejections.count += rejected_count
                rejections.first_message = rejections.first_message or message
        return values

    def constrain_parameters(self, points: ArrayLike) -> FloatArray:
        """Return the values of the parameters block at each row of `points`."""
        rows = self._validate_array(points, ndim=2)
        with _translate_bridgestan_errors():
            return np.array([self._stan_model.param_constrain(row) for row in rows])

    def unconstrain(self, values: Mapping[str, Any] | str | ArrayLike) -> FloatArray:
        """Return the point for parameter `values`: a mapping, JSON, or in `get_names` order."""
        with _translate_bridgestan_errors():
            if isinstance(values, Mapping | str):
                return np.asarray(self._stan_model.param_unconstrain_json(values))
            flat_values = self._validate_array(values, ndim=1, length=self._stan_model.param_num())
            return np.asarray(self._stan_model.param_unconstrain(flat_values))

    def capture_prints(self, point: ArrayLike) -> str:
        """Return what ``print()`` writes during one evaluation of the log density at `point`."""
        text = ctypes.c_char_p()
        coordinates = self._validate_array(point, ndim=1)
        self._call_adapter("mlstan_capture_prints", coordinates.ctypes, ctypes.byref(text))
        return _decode_text(text.value)

    def sample(self, starts: FloatArray, tuning: SamplerTuning, *, draws: int, seed: int) -> Chains:
        """Run one NUTS chain from each row of `starts`, and keep `draws` draws of each."""
        initial_points = self._validate_array(starts, ndim=2)
        request = NutsRequest(
            self.compiled.executable, self.data, initial_points, tuning, draws, seed % 2**31
        )
        if not self._uses_cmdstanpy:
            return run_nuts(request)
        chains, self.sampler_statistics = run_nuts_with_cmdstanpy(request)
        return chains

    def with_cmdstanpy(self) -> BoundModel:
        """Return a view of this model whose `sample` uses CmdStanPy and sets `sampler_statistics`.

        The view gives the same draws as this model, and shares its loaded program and data.
        """
        view = copy.copy(self)
        view._uses_cmdstanpy = True
        view.sampler_statistics = {}
        return view

    def _validate_array(
        self, values: ArrayLike, ndim: int, length: int | None = None
    ) -> FloatArray:
        """Return `values` as a contiguous array with a last axis of `length`, or of `dimension`.

        The library reads raw memory, so it would not detect a wrong length.
        """
        array = np.ascontiguousarray(values, dtype=np.float64)
        if length is None:
            length = self.dimension
        if array.ndim != ndim or array.shape[-1] != length:
            raise ValueError(
                f"Expected {ndim} axes, the last of length {length}, but got shape {array.shape}."
            )
        return array

    def _evaluate_chunk(self, rows: FloatArray) -> FloatArray:
        start_time = time.perf_counter()
        values = np.empty(len(rows))
        for batch in _iterate_batches(len(rows)):
            points = rows[batch]
            self._call_adapter(
                "mlstan_log_density_batch", len(points), points.ctypes, values[batch].ctypes
            )
        if len(rows):
            seconds_per_point = (time.perf_counter() - start_time) / len(rows)
            self._seconds_per_point = min(self._seconds_per_point, seconds_per_point)
        return values

    def _call_adapter(self, function_name: str, *arguments: object) -> None:
        library = self._stan_model.stanlib
        error = ctypes.c_char_p()
        if getattr(library, function_name)(self._handle, *arguments, ctypes.byref(error)):
            message = _decode_text(error.value).strip()
            library.bs_free_error_msg(error)
            raise StanRejectionError(message)


def _iterate_batches(row_count: int) -> Iterator[slice]:
    """Yield the rows of each call into the library, and check for cancellation before each."""
    for start in range(0, row_count, _POINTS_PER_CALL):
        raise_if_cancelled()
        yield slice(start, start + _POINTS_PER_CALL)


def _decode_text(text: bytes | None) -> str:
    return (text or b"").decode(errors="replace")


@contextmanager
def _translate_bridgestan_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise StanRejectionError(str(error).strip()) from None
