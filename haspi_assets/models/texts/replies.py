"""An endpoint's replies by request, kept for good, since each was paid for."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from haspi_assets.errors import InputError
from warehouse.files import FORMAT
from warehouse.locks import locked


class Replies:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self._lock = connection, threading.Lock()

    def find(self, keys: Sequence[str]) -> dict[str, tuple[str, bool]]:
        """Each stored reply, and whether it ever gave a score."""
        rows = (self._connection.execute("SELECT * FROM replies WHERE key = ?", [key]).fetchone() for key in keys)
        return {key: (reply, bool(scored)) for key, reply, scored in filter(None, rows)}

    def store(self, key: str, reply: str, scored: bool) -> None:
        with self._lock:
            self._connection.execute("INSERT OR REPLACE INTO replies VALUES (?, ?, ?)", [key, reply, scored])


@contextmanager
def open_replies(path: Path) -> Iterator[Replies]:
    """Open and lock the stored replies. Another process waits its turn, and then finds what this one has paid for."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        locked(path.with_suffix(".lock"), waiting_for="another run's calls to the endpoint"),
        closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as connection,
    ):
        try:
            [(version,)] = connection.execute("PRAGMA user_version")
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} is damaged ({error}). Delete it to call the endpoint again.") from None
        if version > FORMAT:
            raise InputError(
                f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade haspi-assets."
            )
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")
        if not version:
            connection.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT, scored INTEGER)")
            connection.execute(f"PRAGMA user_version = {FORMAT}")
        yield Replies(connection)
