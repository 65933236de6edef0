"""A runner starts often and forks for `isolate`, so it stays small."""

import subprocess
import sys


def test_a_runner_imports_no_large_library():
    code = "import sys, sweepery.workers.runner.service; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"asyncio", "celery", "numpy", "pandas", "redis"} & set(imported)
