"""Starts workers by forking a process that has imported torch. A fork keeps the hash seed, so each seed has one."""

from __future__ import annotations

import atexit
import json
import os
import pickle
import socket
import struct
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, wait
from pathlib import Path

from magi_fuzz.errors import UsageError

NUMBER = struct.Struct("q")
_MAIN = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from magi_fuzz.workers.preload import main; main()"
# Beside that of seed 0, which confirms findings.
_MOST_IDLE = 3


class _Server:
    def __init__(self, hash_seed: int) -> None:
        self.requests, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, json.dumps(list(map(str, sys.path)))],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONHASHSEED": str(hash_seed)},
                start_new_session=True,  # so that Ctrl-C reaches only the parent
            )
        self.children, self.is_used = 0, False

    def close(self) -> None:
        self.requests.close()
        self.process.kill()
        self.process.wait()


# The one used last comes last.
_servers: dict[int, _Server] = {}
_lock = threading.RLock()


@atexit.register
def _close_all() -> None:
    with _lock:
        while _servers:
            _servers.popitem()[1].close()


def start_server(hash_seed: int) -> _Server:
    """It returns at once, and the server takes some seconds to load."""
    with _lock:
        server = _servers.pop(hash_seed, None)
        if server is None or server.process.poll() is not None:
            server = _Server(hash_seed)
        _servers[hash_seed] = server
        return server


class Forked:
    """A process that runs `service.serve`, in a group of its own, which ends when this process does."""

    def __init__(
        self,
        hash_seed: int,
        environment: dict[str, str],
        arguments: tuple[Path, Path, str],
        libraries: tuple[str, ...] = (),
    ) -> None:
        ours, theirs = socket.socketpair()
        # The server writes the pid to the first, and later the exit code. The second only ever closes.
        (self.sentinel, status), (lifeline, self._lifeline) = os.pipe(), os.pipe()
        self.connection = Connection(ours.detach())
        self._exit_code: int | None = None
        environment = os.environ | environment | {"PYTHONHASHSEED": str(hash_seed)}
        request = pickle.dumps((os.getcwd(), sys.path, environment, arguments, libraries))
        with _lock:
            self._server = start_server(hash_seed)
            self._server.children += 1
            self._server.is_used = True
        try:
            with theirs, open(status, "wb"), open(lifeline, "rb"):
                socket.send_fds(self._server.requests, [request], [theirs.fileno(), status, lifeline])
            (self.pid,) = NUMBER.unpack(os.read(self.sentinel, NUMBER.size))
        except (OSError, struct.error):
            self.close()
            raise UsageError("no worker can start; see whether `python -c 'import torch'` works") from None

    def exit_code(self, seconds: float | None = None) -> int | None:
        """Negative for a signal, and None if it is still running after so long."""
        if self._exit_code is None and wait([self.sentinel], seconds):
            (self._exit_code,) = NUMBER.unpack(os.read(self.sentinel, NUMBER.size) or NUMBER.pack(1))
        return self._exit_code

    def close(self) -> None:
        self.connection.close()
        os.close(self._lifeline)
        os.close(self.sentinel)
        with _lock:
            self._server.children -= 1
            idle = [seed for seed, server in _servers.items() if seed and server.is_used and not server.children]
            for seed in idle[:-_MOST_IDLE]:
                _servers.pop(seed).close()
