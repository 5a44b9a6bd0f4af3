import subprocess
import sys
from pathlib import Path


def test_the_warm_up_compiles_every_kernel_signature_that_users_reach(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "tests.core.runs.kernel_workloads", tmp_path],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip() == ""
