"""A real sshd on loopback, with keys and configuration of its own."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

from support.needs import need
from support.waiting import until

HOSTS = ("login", "node1", "node2")
UNREACHABLE = "unplugged"


@contextlib.contextmanager
def sshd(folder, path):
    """Yield an ssh configuration file in which each of HOSTS is this server. Sessions get `path` as their PATH."""
    program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    need(program and shutil.which("ssh"), "OpenSSH's server and client are not installed")
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    folder.mkdir()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"test-server {(folder / 'host.pub').read_text()}")
    (folder / ".bash_profile").write_text(f"export PATH={path}\necho 'Welcome to the cluster'\necho 4242\n")
    with _listening(program, folder, path) as port:
        (folder / "ssh_config").write_text(
            f"Host {' '.join(HOSTS)}\n HostName 127.0.0.1\n Port {port}\n HostKeyAlias test-server\n"
            f" IdentityFile {folder}/user\n IdentitiesOnly yes\n IdentityAgent none\n"
            f" UserKnownHostsFile {folder}/known_hosts\n KexAlgorithms curve25519-sha256\n ProxyCommand none\n"
            # Any other name fails without a connection being made.
            "Host *\n ProxyCommand sh -c 'echo No route to host >&2'\n"
        )
        yield folder / "ssh_config"


@contextlib.contextmanager
def _listening(program, folder, path):
    for _ in range(5):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            "PidFile none\nStrictModes no\nUsePAM no\nAuthenticationMethods publickey\nDisableForwarding yes\n"
            f"MaxStartups 100\nSetEnv HOME={folder} PATH={path}\n"
        )
        log = folder / f"{port}.log"
        log.touch()
        server = subprocess.Popen([program, "-D", "-f", folder / "sshd_config", "-E", log])
        try:
            until(lambda log=log, server=server: "listening" in log.read_text() or server.poll() is not None, "sshd")
            # Otherwise another test took the port first.
            if server.poll() is None:
                yield port
                return
        finally:
            server.terminate()
            server.wait()
    raise AssertionError(f"sshd did not start: {log.read_text()}")
