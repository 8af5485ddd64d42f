"""A background server process that a later command can find and stop."""

import fcntl
import os
import random
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

HOST = "127.0.0.1"
START_TIMEOUT_S = 120
STOP_TIMEOUT_S = 30

# Below the ephemeral port range, so that no outgoing connection takes a port while its server restarts.
_untried_ports = iter(random.SystemRandom().sample(range(20_000, 32_000), 12_000))


class SetupError(Exception):
    """A one-line message for the user, with the cause and the fix."""


def is_port_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def find_free_port() -> int:
    """Return an unused loopback port that this process has not been given before."""
    return next(filter(is_port_free, _untried_ports))


class Server(ABC):
    """Keeps its data and the files `log` and `pid` in `directory`.

    The process holds a lock on `pid` while it runs, so a stale file never causes an unrelated process to be killed.
    """

    name: str
    ready_line: str
    probe_request: bytes
    """A request without side effects."""
    probe_response: bytes
    """A substring of this server type's response to `probe_request`."""

    def __init__(self, directory: Path | str, port: int) -> None:
        self.directory = Path(directory).absolute()
        self.port = port
        self.address = f"{HOST}:{port}"
        self.log_path = self.directory / "log"
        self._process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def prepare_command(self) -> list[str]:
        """Initialize `directory`, and return the command that runs the server."""

    @property
    def pid(self) -> int | None:
        """The process ID, or None if the server is not running."""
        with suppress(FileNotFoundError), (self.directory / "pid").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read())
        return None

    def is_responding(self) -> bool:
        """Return whether a server of this type listens on `port`, regardless of who started it."""
        with suppress(OSError), socket.create_connection((HOST, self.port), timeout=5) as connection:
            connection.sendall(self.probe_request)
            return self.probe_response in connection.recv(64)
        return False

    def start(self) -> bool:
        """Return once the server is ready: True if this call started it, False if it was already up."""
        if self.pid:
            self._wait_until_ready()
            if is_port_free(self.port):
                raise SetupError(
                    f"{self.name} is already running on another port: stop it with `make services-stop`"
                )
            return False
        if not is_port_free(self.port):
            if self.is_responding():
                return False
            raise SetupError(
                f"port {self.port} is in use by a process other than {self.name}: "
                f"free it, or choose another with {self.name.upper()}_PORT=…"
            )
        try:
            self._launch_process()
            self._wait_until_ready()
        except BaseException:
            self.kill()
            raise
        return True

    def stop(self) -> None:
        """Shut down gracefully, and wait for the process to exit."""
        if not self._signal_and_wait(signal.SIGTERM):
            self.kill()

    def kill(self) -> None:
        """Send SIGKILL, and wait for the process to exit."""
        self._signal_and_wait(signal.SIGKILL)

    def _launch_process(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        command = self.prepare_command()
        with (self.directory / "pid").open("w") as lock, self.log_path.open("w") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._process = subprocess.Popen(
                command,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
            lock.write(str(self._process.pid))

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while self.ready_line not in self.log_path.read_text(errors="replace"):
            if not self.pid or time.monotonic() > deadline:
                raise SetupError(f"{self.name} did not start: see {self.log_path}")
            time.sleep(0.02)

    def _signal_and_wait(self, signal_number: int) -> bool:
        if pid := self.pid:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal_number)
                os.killpg(pid, signal.SIGCONT)  # A suspended process would never handle SIGTERM.
        deadline = time.monotonic() + STOP_TIMEOUT_S
        while self.pid or (self._process and self._process.poll() is None):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True
