"""The disk cache of compiled kernels. Each entry is an object file that follows its CRC-32."""

import inspect
import os
import platform
import stat
import sysconfig
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType

from circuitc.support.kernel_state import Struct

_CHECKSUM_SIZE = 4


class CacheEntry:
    """The cached machine code of one `variant` of `function`, whose sources have `source_hash`."""

    def __init__(self, function: FunctionType, variant: str, source_hash: int) -> None:
        source = Path(inspect.getfile(function))
        self._directory = _find_cache_directory(source)
        self._prefix = f"{source.stem}.{function.__name__}.{variant}"
        self._name = f"{self._prefix}.{source_hash:08x}"

    def read_code(self) -> bytes | None:
        """Return the object file, or None if it is absent or corrupt."""
        with suppress(OSError):
            data = self._get_path("kernel").read_bytes()
            checksum, code = data[:_CHECKSUM_SIZE], data[_CHECKSUM_SIZE:]
            if code and checksum == _compute_checksum(code):
                return code
        return None

    def write_code(self, code: bytes) -> None:
        """Store `code` in place of the entries for older sources. A failure is ignored.

        A concurrent reader may see a partial file, which its checksum rejects.
        """
        with suppress(OSError):
            path = self._get_path("kernel")
            path.write_bytes(_compute_checksum(code) + code)
            for stale_path in set(path.parent.glob(f"{self._prefix}.*")) - {path}:
                stale_path.unlink(missing_ok=True)

    def record_first_request(self) -> bool:
        """Create a marker file for this entry. Return False only if it already exists."""
        with suppress(OSError):
            marker = self._get_path("requested")
            if marker.exists():
                return False
            marker.touch()
        return True

    def _get_path(self, extension: str) -> Path:
        if self._directory is None:
            raise PermissionError("no directory for the kernel cache is writable")
        return self._directory / f"{self._name}.{extension}"


def create_private_directory() -> Path:
    """Return a temporary directory for kernels. Raise OSError if another user can access it."""
    user_id = os.getuid() if os.name == "posix" else 0
    directory = Path(tempfile.gettempdir(), f"circuitc-kernels-{user_id}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    # Write access to the cache would let another user run code in this process.
    if (status.st_uid, status.st_mode) != (user_id, stat.S_IFDIR | 0o700):
        raise PermissionError(f"{directory} is not private to user {user_id}")
    return directory


def iter_callees(function: FunctionType) -> Iterator[tuple[str, FunctionType]]:
    """Yield each global Python function that `function` refers to, with its name."""
    for name in function.__code__.co_names:
        if isinstance(callee := function.__globals__.get(name), FunctionType):
            yield name, callee


def _find_cache_directory(source: Path) -> Path | None:
    """Return the first writable directory for the kernels of the file `source`, and create it."""
    for directory in _iter_cache_directories(source):
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            if os.access(directory, os.W_OK):
                return directory
    return None


def _iter_cache_directories(source: Path) -> Iterator[Path]:
    """Yield the directories for the kernels of the file `source`, in numba's order."""
    # Several installations may share a directory that is not their own.
    subdirectory = f"circuitc_{zlib.crc32(bytes(source.parent)):08x}"
    if configured := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(configured, subdirectory)
    yield source.parent / "__pycache__"
    with suppress(RuntimeError):  # There may be no home directory.
        user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        yield Path(user_cache, "numba", subdirectory)
    with suppress(OSError):
        yield create_private_directory() / subdirectory


def _compute_checksum(code: bytes) -> bytes:
    return zlib.crc32(code).to_bytes(_CHECKSUM_SIZE)


@cache
def hash_package_sources(package: Path) -> int:
    """Hash all of `package`, since a kernel may inline code from any of its files."""
    return zlib.crc32(b"".join(map(Path.read_bytes, sorted(package.glob("*.py")))))


@cache
def hash_kernel_sources(function: FunctionType) -> int:
    """Hash the platform and the files of the compiler, `function`, its callees and its structs.

    The integer globals that they read are hashed too, since other files may define them.
    """
    paths = set(map(str, Path(__file__).parent.glob("kernel*.py")))
    visited, pending, constants = set(), [function], []
    while pending:
        if (current := pending.pop()) not in visited:
            visited.add(current)
            paths.add(inspect.getfile(current))
            if version := getattr(current, "int64_version", current):
                pending += [callee for _, callee in iter_callees(version)]
                values = map(version.__globals__.get, version.__code__.co_names)
                constants += [value for value in values if isinstance(value, int)]
    structs = [function.__annotations__[function.__code__.co_varnames[0]]]
    for struct_type in structs:
        paths.add(inspect.getfile(struct_type))
        structs += [
            field for field in struct_type.field_types.values() if issubclass(field, Struct)
        ]
    # A universal2 build of Python has one platform name on both of its processor families.
    header = repr((sysconfig.get_platform(), platform.machine(), constants)).encode()
    return zlib.crc32(header + b"".join(Path(path).read_bytes() for path in sorted(paths)))
