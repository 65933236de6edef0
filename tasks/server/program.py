"""Finding a Redis server to run: from PATH, else conda-forge's, installed once into the user's cache."""

import logging
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sweepery.tasks.errors import ServerError

OLDEST_MAJOR = 7
FETCH_SECONDS = 600

log = logging.getLogger("sweepery.server")


def find_program() -> Path:
    passed_over = []
    without_tls = None
    for path in _candidates():
        version = re.search(r"\bv=((\d+)\S*)", output := _output(path, "--version"))
        if not version:
            passed_over.append(f"{path} does not run ({output.strip()[:200]})")
        elif int(version[2]) < OLDEST_MAJOR:
            passed_over.append(f"{path} is version {version[1]}, older than {OLDEST_MAJOR}")
        elif not _has_tls(path):
            passed_over.append(f"{path} was built without TLS")
            without_tls = without_tls or path
        else:
            return path
    reason = "; ".join(passed_over) or "there is no redis-server or valkey-server on PATH"
    log.warning("Installing Redis from conda-forge into %s, once: %s.", _installed().parent, reason)
    try:
        return _fetch()
    except (OSError, ServerError) as error:
        if without_tls:
            log.warning("That failed (%s). Using %s, which cannot serve other hosts.", error, without_tls)
            return without_tls
        raise ServerError(
            f"No Redis server to run: {reason}, and installing one from conda-forge failed:\n  {error}\n"
            "Any one of these will do:\n"
            f"  - put redis-server or valkey-server, {OLDEST_MAJOR} or newer, on PATH (`module load redis`, "
            "`conda install -c conda-forge redis-server`, `apt install redis-server`)\n"
            f"  - run `sweepery server start` once on a machine that is online and shares {_installed().parent}\n"
            "  - set HTTPS_PROXY, or set SWEEPERY_CONDA_CHANNEL to your site's mirror of conda-forge\n"
            "  - set SWEEPERY_URL to a Redis that is already running"
        ) from None


def _installed() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "sweepery", f"redis-{sys.platform}-{platform.machine()}").absolute()


def _candidates() -> Iterator[Path]:
    # A relative entry in PATH would run whatever the current folder holds.
    folders = [Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
    seen = set()
    for folder in (*folders, _installed() / "bin"):
        for path in (folder / "redis-server", folder / "valkey-server"):
            if os.access(path, os.X_OK) and (real := path.resolve()) not in seen:
                seen.add(real)
                yield path


def _output(path: Path, *arguments: str) -> str:
    try:
        return subprocess.run(
            [path, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "LC_ALL": "C"},
            cwd="/",
            errors="replace",
            timeout=60,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)


def _has_tls(path: Path) -> bool:
    """Whether this Redis was built with TLS.

    Every build exits here before it listens; only one with TLS gets as far as missing the certificate.
    """
    return "No tls-cert-file" in _output(path, "--port", "0", "--bind", "127.0.0.1", "--tls-port", "1")


def _fetch() -> Path:
    """Install into a folder of its own, then show that by a link: racers and interruptions leave nothing half done.

    The folder itself cannot be renamed, because conda packages have their prefix written into them.
    """
    link = _installed()
    link.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    prefix = Path(tempfile.mkdtemp(prefix=f"{link.name}-", dir=link.parent))
    program = link / "bin" / "redis-server"
    try:
        _install(prefix)
        if "v=" not in (output := _output(prefix / "bin" / "redis-server", "--version")):
            raise ServerError(f"the installed server does not run here: {output.strip()}")
        if link.is_symlink() and "v=" not in _output(program, "--version"):
            link.unlink(missing_ok=True)  # A cache cleaner has been at it.
        try:
            link.symlink_to(prefix.name)
        except FileExistsError:
            log.debug("Another command installed Redis first.")
    finally:
        if link.resolve() != prefix.resolve():
            shutil.rmtree(prefix, ignore_errors=True)
    return program


def _install(prefix: Path) -> None:
    """Install Redis.

    In a process of its own: the caller may have an event loop running, and may fork after rattler's threads.
    """
    command = [sys.executable, "-P", "-m", "sweepery.tasks.server.conda", str(prefix)]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=FETCH_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise ServerError(f"it had not finished after {FETCH_SECONDS} s") from None
    if done.returncode:
        words = " ".join(done.stderr.split())[-600:] or f"the installer ended with status {done.returncode}"
        raise ServerError(re.sub(r"://[^/\s]*@", "://", words))
