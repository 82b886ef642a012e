"""All that happened in a run, in order. The checker reads nothing else."""

from hashlib import sha256
from types import SimpleNamespace


class Journal(list):
    def __init__(self, clock):
        self._clock = clock

    def note(self, kind, /, **facts):
        self.append(SimpleNamespace(kind=kind, time=self._clock(), **facts))
        return self[-1]

    def digest(self):
        return sha256("".join(repr(entry) for entry in self if entry.kind != "log").encode()).hexdigest()

    def lines(self):
        for entry in self:
            facts = dict(vars(entry))
            head = f"{facts.pop('time') - self[0].time:11.4f} {facts.pop('kind'):8}"
            items = facts.pop("items", ())
            yield f"{head} {' '.join(f'{name}={str(value)[:400]}' for name, value in facts.items())}"
            for item in items:
                yield f"{'':21} {item.key} {item.value[:900].decode() or 'deleted'}"
