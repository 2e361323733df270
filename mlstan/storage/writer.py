"""Write a result's directory atomically, without replacing any file of the user's."""

import fcntl
import io
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlstan.exceptions import InputError
from mlstan.records.snapshot import ResultSnapshot
from mlstan.storage import schema
from mlstan.storage.output_paths import check_writable_directory
from mlstan.storage.reader import parse_manifest
from mlstan.storage.serialisation import compute_digest, serialise_snapshot
from mlstan.utils.messages import format_names
from mlstan.utils.types import Variables

_VIEW_FILE_NAMES = ("report.html", "steps.csv", "summary.csv", "model.stan")
_DRAWS_NAME_DIGEST_LENGTH = 12
_DRAWS_NAME_PATTERN = f"draws-{'[0-9a-f]' * _DRAWS_NAME_DIGEST_LENGTH}.npz"
# A file has this suffix until it is complete. It is not hidden, as a killed save leaves it behind.
_PARTIAL_SUFFIX = ".mlstan-partial"


@dataclass(frozen=True)
class ResultViews:
    """The rendered files that accompany a saved result. `mlstan.load` reads none of them."""

    report_html: bytes
    steps_csv: bytes
    summary_csv: bytes


def check_output_directory(directory: Path) -> None:
    """Raise InputError if `directory` is not writable, or saving would replace a user's file."""
    check_writable_directory(directory)
    with _translate_os_errors(directory):
        _find_replaceable_files(directory)


def write_snapshot(directory: Path, snapshot: ResultSnapshot, views: ResultViews) -> None:
    """Write `snapshot` and its `views` to `directory`, replacing an earlier result there.

    Replacing the record file is the only step that changes what the reader sees. The draws are
    moved in before it, under a name derived from their content. The record also lists the digests
    of the files that it supersedes, so that an interrupted save can be repeated.

    Raises
    ------
    InputError
        If `directory` is not writable, or has a conflicting file that mlstan does not own.
    """
    document, arrays = serialise_snapshot(snapshot)
    draws = _encode_arrays(arrays)
    draws_name = _build_draws_name(draws)
    program = snapshot.model.program.encode()
    view_contents = (views.report_html, views.steps_csv, views.summary_csv, program)
    view_files = dict(zip(_VIEW_FILE_NAMES, view_contents, strict=True))
    with _translate_os_errors(directory), _lock_directory(directory):
        old_digests = _find_replaceable_files(directory)
        header: schema.HeaderDocument = {
            "format": schema.FORMAT_NAME,
            "format_version": schema.FORMAT_VERSION,
        }
        manifest: schema.ManifestDocument = {
            **header,
            "draws_file": draws_name,
            "files": _merge_digests({draws_name: draws, **view_files}, old_digests),
        }
        record = json.dumps({**header, **document, **manifest}, indent=1, ensure_ascii=False)
        files = {draws_name: draws, schema.RECORD_FILE_NAME: record.encode(), **view_files}
        _remove_partial_files(directory)
        _replace_files(directory, files)
        for path in directory.glob(_DRAWS_NAME_PATTERN):
            if path.name != draws_name and path.name == _build_draws_name(path.read_bytes()):
                path.unlink()


def _build_draws_name(content: bytes) -> str:
    return f"draws-{compute_digest(content)[:_DRAWS_NAME_DIGEST_LENGTH]}.npz"


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and make other saves to it wait until the block ends."""
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _remove_partial_files(directory: Path) -> None:
    """Remove what killed saves left, including the hidden directories of release 0.1.0."""
    for path in directory.glob(f"*{_PARTIAL_SUFFIX}"):
        path.unlink()
    for path in {path.parent for path in directory.glob(f".mlstan-*/{_DRAWS_NAME_PATTERN}")}:
        shutil.rmtree(path)


def _find_replaceable_files(directory: Path) -> dict[str, str]:
    """Return the digest of each unmodified file of an earlier result in `directory`.

    Raise InputError if saving would replace any other file.
    """
    if not directory.exists():
        return {}
    conflicting_names = []
    recorded_digests = {}
    if (record_path := directory / schema.RECORD_FILE_NAME).exists():
        try:
            content = json.loads(record_path.read_bytes())
            recorded_digests = parse_manifest(content, record_path)["files"]
        except ValueError:
            conflicting_names.append(record_path.name)
    digests = {
        path.name: digest
        for path in directory.iterdir()
        if path.name in recorded_digests
        and path.is_file()
        and (digest := compute_digest(path.read_bytes())) in recorded_digests[path.name]
    }
    conflicting_names += [
        name for name in _VIEW_FILE_NAMES if name not in digests and (directory / name).exists()
    ]
    if conflicting_names:
        raise InputError(
            f"Saving to {directory} would replace {format_names(conflicting_names)}, which mlstan"
            " did not write or which has been edited since. Move those files, or choose another"
            " directory."
        )
    return digests


def _encode_arrays(arrays: Variables) -> bytes:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def _merge_digests(
    files: Mapping[str, bytes], old_digests: Mapping[str, str]
) -> dict[str, list[str]]:
    """Return the digests that each file may have while `files` replace those of `old_digests`."""
    digests = {name: [digest] for name, digest in old_digests.items()}
    for name, content in files.items():
        digests[name] = list(dict.fromkeys([compute_digest(content), *digests.get(name, ())]))
    return digests


def _replace_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write all `files` to disk, and then move them into `directory` in their order."""
    partial_paths = {name: directory / f"{name}{_PARTIAL_SUFFIX}" for name in files}
    with ExitStack() as cleanup:
        for name, path in partial_paths.items():
            cleanup.callback(path.unlink, missing_ok=True)
            with path.open("wb") as file:
                file.write(files[name])
                file.flush()
                os.fsync(file.fileno())
        for name, path in partial_paths.items():
            path.replace(directory / name)


@contextmanager
def _translate_os_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot save to {directory}: {error.strerror}. Choose another directory."
        ) from None
