"""A journal's audit, kept current by a thread. It lives in memory, and is built again at each start."""

import itertools
import logging
import threading
import time
from pathlib import Path

from reward_server.common.errors import UserError
from reward_server.journal.tailing import Rewritten, TailingReader
from reward_server.workbench.audit.summary import Audit

_POLL_SECONDS, _RECORDS_AT_ONCE = 0.5, 128
# A step that is smaller than usual, or a run's first, is shown once nothing has come for so long.
_FIRST_STEP_SECONDS, _STEP_SECONDS = 2.0, 60.0


class Index:
    """Whoever reads `audit` holds `lock`."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock = path, threading.Lock()
        self.audit: Audit | None = None
        self.is_loading, self.records = True, 0
        self.error = self.bad_line = ""
        self._last_at = 0.0
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        while True:
            try:
                self._catch_up()
                self.error = ""
            except (Rewritten, OSError):
                self.audit = None
            except UserError as error:
                self.audit, self.error, self.is_loading = None, str(error), False
            except Exception:
                logging.exception("The journal could not be indexed")
                self.audit, self.error, self.is_loading = None, "The console has a bug. The log has it.", False
            time.sleep(_POLL_SECONDS if self.audit or not self.error else 10 * _POLL_SECONDS)

    def _catch_up(self) -> None:
        if not (audit := self.audit):
            audit = Audit(TailingReader(self.path, lambda text: setattr(self, "bad_line", text)))
            self.audit, self.is_loading, self.records, self.bad_line = audit, True, 0, ""
        records = iter(audit.journal)
        while True:
            with self.lock:
                before = self.records
                for record in itertools.islice(records, _RECORDS_AT_ONCE):
                    audit.add(record)
                    self.records, self._last_at = self.records + 1, record.time
            if self.records == before:
                break
            # A lock is not fair, so a page that waits needs this moment.
            time.sleep(0.001)
        with self.lock:
            is_new = not all(stream.facts for stream in audit.streams.values())
            audit.update(time.time() - self._last_at > (_FIRST_STEP_SECONDS if is_new else _STEP_SECONDS))
            self.is_loading = False
