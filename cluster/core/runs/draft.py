"""The change that one fold is putting together, within the limits of a txn."""

from collections import Counter
from collections.abc import Sequence

from cluster.core import limits, words
from cluster.core.changes import Put
from cluster.core.errors import InvalidInput
from cluster.core.runs.state import Note

# The largest payload fits, with its references. The rest of a txn is left for the run's own record.
ROOM = limits.PAYLOAD_BYTES + 128 * limits.KIB
_OPERATIONS = 640  # a txn holds nearly three times as many, in parts
_SIGNAL_KEYS = 256  # so that a fold always has room to enqueue more than it hears of
_NOTE_BYTES = 200


class Draft:
    def __init__(self, room: int) -> None:
        self.puts: list[Put] = []
        self.deletes: list[str] = []
        self.notes: list[Note] = []
        self.undos: Counter[str] = Counter()  # that ended, by outcome
        self.is_full = False  # something has to wait for the next fold
        self._room = room
        self._used = 0

    def consume(self, signal_key: str) -> bool:
        if self.deletes and (len(self.deletes) >= _SIGNAL_KEYS or self._used > self._room // 8):
            return False
        self.deletes.append(signal_key)
        self._used += len(signal_key)
        return True

    def note(self, note: Note) -> None:
        self.notes.append(note)
        self._used += _NOTE_BYTES + len(note.reason.encode())

    def add(self, puts: Sequence[Put]) -> bool:
        """All or none. Raises InvalidInput if no fold could hold them."""
        size = 0
        for key, value in puts:
            size += len(key) + len(value)
        if size > self._room:
            raise InvalidInput(f"its job would take {words.size(size)}, which is too much for one commit")
        if self._used + size > self._room or len(self.puts) + len(self.deletes) + len(puts) > _OPERATIONS:
            self.is_full = True
            return False
        self.puts += puts
        self._used += size
        return True
