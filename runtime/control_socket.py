"""Both ends of `safestep ctl`: a line of JSON each way, over a Unix socket that only its owner can reach."""

import contextlib
import hashlib
import os
import socket
import stat
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from safestep.runtime.errors import InputError, SafestepError, SafetyError

MAX_REQUEST_BYTES = 1 << 14
SERVICE_FOLDER = Path("/run/safestep")  # where the systemd unit puts it

Command = Literal["status", "arm", "stop", "reset", "load"]


class Request(msgspec.Struct):
    command: Command
    file: str = ""


class Reply(msgspec.Struct):
    status: dict[str, Any] = {}
    error: str = ""
    exit_code: int = 0


@contextlib.contextmanager
def serving(log_dir: Path, answer: Callable[[Request], dict[str, Any]]) -> Iterator[None]:
    """Answer requests, each in a thread of its own, so that neither the loop nor a `stop` waits for another."""
    path = _own_folder() / _socket_name(log_dir)
    path.unlink(missing_ok=True)  # a killed daemon's: the caller holds this log folder now
    with socket.socket(socket.AF_UNIX) as listener:
        with _short_path(path) as address:
            listener.bind(address)
        path.chmod(0o600)
        listener.listen()
        threading.Thread(target=_accept, args=(listener, answer), daemon=True).start()
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
            listener.shutdown(socket.SHUT_RDWR)


def find_daemons(log_dir: Path | None) -> list[Path]:
    """The sockets of the daemons that are running, or only of the one that logs to `log_dir`."""
    folders = filter(_is_private, {*_folders(), SERVICE_FOLDER})
    sockets = [path for folder in folders for path in folder.glob(_socket_name(log_dir) if log_dir else "*.sock")]
    if found := sorted(filter(_is_listening, sockets)):
        return found
    where = f" logs to {log_dir}" if log_dir else " is running"
    raise InputError(f"no daemon of this user's{where}. Start one with `safestep run`; for the service's, use sudo")


def ask(path: Path, request: Request, timeout_s: float) -> dict[str, Any]:
    """The daemon's status once it has carried out `request`."""
    try:
        with _connect(path, timeout_s) as connection, connection.makefile("rb") as lines:
            connection.sendall(msgspec.json.encode(request) + b"\n")
            reply = msgspec.json.decode(lines.readline(), type=Reply)
    except (OSError, msgspec.DecodeError):
        raise SafestepError(f"the daemon did not answer `{request.command}`: it has ended, or is frozen") from None
    if reply.error:
        raise (SafetyError if reply.exit_code == SafetyError.exit_code else InputError)(reply.error)
    return reply.status


def _accept(listener: socket.socket, answer: Callable[[Request], dict[str, Any]]) -> None:
    with contextlib.suppress(OSError):  # the listener was shut
        while True:
            threading.Thread(target=_serve, args=(listener.accept()[0], answer), daemon=True).start()


def _serve(connection: socket.socket, answer: Callable[[Request], dict[str, Any]]) -> None:
    connection.settimeout(5)
    with contextlib.suppress(OSError), connection, connection.makefile("rb") as lines:
        if not (line := lines.readline(MAX_REQUEST_BYTES)):
            return
        try:
            reply = Reply(answer(msgspec.json.decode(line, type=Request)))
        except SafestepError as error:
            reply = Reply(error=str(error), exit_code=error.exit_code)
        except (ValueError, msgspec.DecodeError) as error:
            reply = Reply(error=f"bad request: {error}", exit_code=InputError.exit_code)
        connection.sendall(msgspec.json.encode(reply) + b"\n")


@contextlib.contextmanager
def _connect(path: Path, timeout_s: float) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_s)
        with _short_path(path) as address:
            connection.connect(address)
        yield connection


def _is_listening(path: Path) -> bool:
    with contextlib.suppress(OSError), _connect(path, 1):
        return True
    return False


@contextlib.contextmanager
def _short_path(path: Path) -> Iterator[str]:
    """Another name for `path`, as a socket's may have only 107 bytes."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def _socket_name(log_dir: Path) -> str:
    return hashlib.sha256(bytes(log_dir.resolve())).hexdigest()[:16] + ".sock"


def _folders() -> list[Path]:
    runtime, temporary = os.environ.get("XDG_RUNTIME_DIR"), os.environ.get("TMPDIR") or "/tmp"
    return ([Path(runtime, "safestep")] if runtime else []) + [Path(temporary, f"safestep-{os.getuid()}")]


def _own_folder() -> Path:
    for folder in _folders():
        with contextlib.suppress(OSError):
            folder.mkdir(0o700, exist_ok=True)
        if _is_private(folder) and folder.stat().st_uid == os.getuid():
            return folder
    raise InputError(f"the control socket needs {folder} to be a folder that only this user can enter")


def _is_private(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        found = folder.lstat()
        trusted = found.st_uid == os.getuid() or folder == SERVICE_FOLDER  # only root can create that one
        return stat.S_ISDIR(found.st_mode) and trusted and not found.st_mode & 0o077
    return False
