import subprocess
import sys
import tempfile

from mlstan.backend import scratch


def test_next_process_removes_only_stale_scratch_directories(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (user_directory := tmp_path / "mlstan-results").mkdir()
    code = (
        "import os; from mlstan.backend.scratch import create_scratch_directory\n"
        "with create_scratch_directory() as directory: print(directory, flush=True); os._exit(0)"
    )
    command = [sys.executable, "-c", code]
    with scratch.create_scratch_directory() as live_directory:
        for _ in range(2):
            stale_directory = subprocess.check_output(command, text=True).strip()
            expected = {str(user_directory), str(live_directory), stale_directory}
            assert set(map(str, tmp_path.iterdir())) == expected
