#!/usr/bin/env python
"""The ``patchlens`` command for a checkout. The first run makes .venv and installs into it."""

import os
import signal
import subprocess
import sys
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
LOCK_FILE = "requirements.lock"
#: The range of ``requires-python``, inclusive.
OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)


def is_installed_elsewhere() -> bool:
    """Whether the user installed Patchlens into an environment of their own."""
    installed = any(metadata.distributions(name="patchlens"))
    return installed and Path(sys.prefix).resolve() != VENV.resolve()


def install_dependencies(extra: str) -> None:
    """Create .venv and install into it, unless it matches pyproject.toml and the lock file."""
    import tomllib

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    expected = f"{ROOT}\n{project}\n{(ROOT / LOCK_FILE).read_text(encoding='utf-8')}"
    stamps = [VENV / "installed", VENV / f"installed{extra}"]
    if all(stamp.exists() and stamp.read_text(encoding="utf-8") == expected for stamp in stamps):
        return
    print("Installing Patchlens into .venv. This takes a minute or two, once.", file=sys.stderr)
    if not (PYTHON.exists() and any(PYTHON.parent.glob("pip*"))):
        run_command(
            [sys.executable, "-m", "venv", str(VENV)],
            "Python could not make .venv. On Debian or Ubuntu, install python3-venv first.",
        )
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    run_command(
        [*pip, "--prefer-binary", "--constraint", LOCK_FILE, "--editable", f".{extra}"],
        "The install failed; pip's reason is above. Without a network, see docs/install.md.",
    )
    for stamp in stamps:
        stamp.write_text(expected, encoding="utf-8")


def run_command(command: list[str], error_message: str) -> None:
    if subprocess.call(command, cwd=ROOT, stdout=sys.stderr) != 0:
        sys.exit(error_message)


def main() -> int:
    if not OLDEST_PYTHON <= sys.version_info[:2] <= NEWEST_PYTHON:
        oldest, newest = (f"{major}.{minor}" for major, minor in (OLDEST_PYTHON, NEWEST_PYTHON))
        sys.exit(
            f"Patchlens needs Python {oldest} to {newest}, and this is {sys.version.split()[0]}. "
            f"Install Python {newest}, and run `python{newest} manage.py` instead."
        )
    if not is_installed_elsewhere():
        install_dependencies("[test]" if sys.argv[1:2] == ["test"] else "")
        if Path(sys.prefix).resolve() != VENV.resolve():
            command = [str(PYTHON), str(ROOT / "manage.py"), *sys.argv[1:]]
            if os.name != "nt":
                os.execv(PYTHON, command)
            # Windows cannot replace a process. Ctrl-C reaches the child, and this one waits.
            signal.signal(signal.SIGINT, lambda *_: None)
            return subprocess.call(command)
    from webapp import cli

    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
