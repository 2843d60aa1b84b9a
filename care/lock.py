"""One run at a time in a folder. The system lets go of the lock however the process ends."""

import errno
import fcntl
import os
import socket
from pathlib import Path
from typing import IO

from .console import warn
from .distributed import World
from .errors import InputError, writing


class FolderLock:
    """Rank 0 holds it, and writes its host and process id in it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / ".lock"
        self._file: IO[str] | None = None

    def take(self, world: World, create: bool) -> None:
        """All ranks must call it. Without `create`, a folder that no run has used is left as it is."""
        with world.failing_together(InputError), writing(self.folder):
            owner = world.gather(self._take(create) if world.is_main else None)[0]
            if owner and not world.is_main:
                with self._open() as file:
                    if file.read() != owner:
                        raise InputError(
                            f"run.dir: rank {world.rank} on {socket.gethostname()} sees another {self.folder} than "
                            "rank 0 does; it must be on a file system that all nodes share"
                        )

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _take(self, create: bool) -> str | None:
        if self._file or not (create or self.path.exists()):
            return None
        self._file = file = self._open()
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"run.dir: another run is using {self.folder} ({file.read() or 'starting'})") from None
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            warn(f"the file system of {self.folder} has no locks, so nothing keeps a second run out")
        owner = f"process {os.getpid()} on {socket.gethostname()}"
        os.ftruncate(file.fileno(), 0)
        os.write(file.fileno(), owner.encode())
        os.fsync(file.fileno())
        return owner

    def _open(self) -> IO[str]:
        """As if to create it, which makes NFS look afresh."""
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.path.open("a+", errors="replace")
        file.seek(0)
        return file
