"""The process's own limits."""

import contextlib
import resource

_WANTED_FILES = 65_536
_MACOS_FILES = 10_240


def raise_open_file_limit() -> None:
    """512 callers and 512 judge calls exceed the usual 1,024 descriptors."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_WANTED_FILES, _MACOS_FILES):
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with contextlib.suppress(ValueError, OSError):
            if 0 <= soft < allowed:
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return
