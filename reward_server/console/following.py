"""Keeps a journal's index up to date in a thread, for as long as the console runs."""

import logging
import math
import threading
import time
from pathlib import Path

from reward_server.common.errors import UserError
from reward_server.oversight.index import Index, require_journal

_POLL_SECONDS, _ERROR_SECONDS = 0.5, 5.0
# After a pass it rests so many times as long as that took, up to a limit.
_REST, _LONGEST_REST_SECONDS = 3, 10.0
# A pass that takes longer than this is shown as reading, and a first page waits for a shorter one.
_LONG_PASS_SECONDS, _FIRST_PAGE_SECONDS = 3.0, 0.5


class Follower:
    """Pages read `index` under `lock`, and see what the thread has committed."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock, self.error = path, threading.Lock(), ""
        self._index = Index(path, logging.warning)
        self._has_read, self._reading_since = threading.Event(), math.inf
        threading.Thread(target=self._follow, daemon=True).start()
        self._has_read.wait(_FIRST_PAGE_SECONDS)

    @property
    def is_loading(self) -> bool:
        return not self._has_read.is_set() or time.monotonic() > self._reading_since + _LONG_PASS_SECONDS

    @property
    def index(self) -> Index:
        if self._index.is_deleted:
            self._has_read.clear()
            self._index.close()
            self._index = Index(self.path, logging.warning)
        return self._index

    def _follow(self) -> None:
        index = None
        while True:
            started = self._reading_since = time.monotonic()
            try:
                require_journal(self.path)
                if not index or index.is_deleted:
                    self._has_read.clear()
                    index = Index(self.path, logging.warning)
                index.update(time.time())
                self.error = ""
            except UserError as error:
                self.error = str(error)
            except Exception:
                logging.exception("The journal could not be indexed")
                self.error = "The console has a bug. The log has it."
            self._reading_since = math.inf
            self._has_read.set()
            rest = min(_LONGEST_REST_SECONDS, _REST * (time.monotonic() - started))
            time.sleep(max(rest, _ERROR_SECONDS if self.error else _POLL_SECONDS))
