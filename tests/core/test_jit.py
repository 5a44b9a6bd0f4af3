import os
import shutil
import subprocess
import sys

from classifier_core import jit

KERNEL = """
from classifier_core.jit import compile_kernel
{imports}

@compile_kernel()
def {name}(value):
    return {expression}
"""


def test_a_cached_kernel_is_recompiled_only_when_code_that_it_depends_on_changes(tmp_path):
    package = tmp_path / "classifier_core"
    package.mkdir()
    (package / "__init__.py").touch()
    shutil.copy(jit.__file__, package)
    imports = "from classifier_core.constants import FACTOR"
    callee = KERNEL.format(imports=imports, name="scale", expression="FACTOR * value")
    (package / "callee.py").write_text(callee)
    imports = "from classifier_core import callee"
    caller = KERNEL.format(imports=imports, name="call", expression="callee.scale(value)")
    (package / "caller.py").write_text(caller)

    def run_kernel(factor):
        (package / "constants.py").write_text(f"FACTOR = {factor}")
        script = "from classifier_core.caller import call; "
        script += "print(call(10), len(call.stats.cache_hits))"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", script]
        output = subprocess.check_output(command, cwd=tmp_path, env=environment)
        return tuple(map(int, output.split()))

    assert [run_kernel(2), run_kernel(2), run_kernel(3)] == [(20, 0), (20, 1), (30, 0)]
