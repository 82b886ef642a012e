"""What this node knows of each run: the mirror, and its own folds that the mirror does not show yet."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from cluster.core import keys
from cluster.core.changes import Item, Stored
from cluster.core.records import Job, Signal, Signals
from cluster.core.runs.state import RunState, state_of
from cluster.node.context import Context
from cluster.node.lanes import Entry


class Glance(Struct, frozen=True):
    """If the record is still at this revision, none of these signals has been folded."""

    run: Job
    revision: int
    state: RunState | None  # None: it cannot be read
    signals: dict[str, Sequence[Signal]]  # by key; none for a key that cannot be read
    is_in_doubt: bool  # a job of the run, or a signal, may have been lost


class Sight:
    def __init__(self, ctx: Context, on_news: Callable[[str], None], on_end: Callable[[str], None]) -> None:
        self._mirror, self._on_news, self._on_end = ctx.mirror, on_news, on_end
        self._signals: dict[str, dict[str, None]] = {}  # their keys, by their run's
        self._ahead: dict[str, tuple[Stored[Job], frozenset[str]]] = {}  # with the signals that it consumed
        self._unreadable: dict[str, int] = {}
        self._in_doubt: set[str] = set()
        ctx.mirror.job_listeners.append(self._job_changed)
        ctx.mirror.signals.listeners.append(self._signal_changed)
        ctx.mirror.on_change.append(self._look_for_damage)
        ctx.mirror.on_loaded.append(self._start_afresh)

    def all_keys(self) -> list[str]:
        return list({**self._mirror.backlog.runs, **self._signals})

    def glance(self, key: str) -> Glance | None:
        """None if there is no such unfinished run."""
        stored, consumed = self._ahead.get(key, (None, frozenset()))
        if not stored and (entry := self._mirror.backlog.runs.get(key)) and entry.job:
            stored = Stored(entry.job, entry.revision)
        if not stored or stored.record.state:
            return None
        table = self._mirror.signals
        signals: dict[str, Sequence[Signal]] = {
            one: table[one].record.signals if one in table else ()
            for one in self._signals.get(key, ())
            if one not in consumed
        }
        is_in_doubt = key in self._in_doubt or not all(signals.values())
        return Glance(stored.record, stored.revision, state_of(stored.record), signals, is_in_doubt)

    def strays(self, key: str) -> list[str]:
        """Signals to a run that is gone. Only a run that could not be read leaves jobs behind."""
        is_gone = key not in self._mirror.backlog.runs and key not in self._mirror.unreadable
        return list(self._signals.get(key, ())) if is_gone else []

    def committed(self, key: str, run: Job, revision: int, consumed: Sequence[str]) -> None:
        if revision > self._mirror.revision:
            earlier = self._ahead[key][1] if key in self._ahead else frozenset()
            unseen = earlier.union(consumed).intersection(self._signals.get(key, ()))
            self._ahead[key] = Stored(run, revision), unseen

    def clear_doubt(self, key: str) -> None:
        self._in_doubt.discard(key)

    def _job_changed(self, item: Item, old: Entry | None, job: Job | None) -> None:
        if (record := job or (old and old.job)) and record.run:
            key = item.key
            if key in self._ahead and self._ahead[key][0].revision <= item.revision:
                del self._ahead[key]
            if job:
                self._on_news(key)
            else:
                self._in_doubt.discard(key)
                self._on_end(key)

    def _signal_changed(self, key: str, old: Signals | None, new: Signals | None) -> None:
        run = keys.run_signalled(key)
        if new or key in self._mirror.unreadable:
            self._signals.setdefault(run, {})[key] = None
            self._on_news(run)
        elif run in self._signals:
            self._signals[run].pop(key, None)
            if not self._signals[run]:
                del self._signals[run]

    def _look_for_damage(self) -> None:
        """A job whose record cannot be read will never signal, and nothing says whose it was."""
        if self._unreadable != self._mirror.unreadable:
            known, self._unreadable = self._unreadable, dict(self._mirror.unreadable)
            if any(key.startswith(keys.JOB) and key not in known for key in self._unreadable):
                self._in_doubt.update(self._mirror.backlog.runs)
            for key in self.all_keys():
                self._on_news(key)

    def _start_afresh(self, went_back: bool) -> None:
        mirror = self._mirror
        self._ahead.clear()
        self._signals.clear()
        self._in_doubt &= mirror.backlog.runs.keys()
        for key in (*mirror.signals, *mirror.unreadable):
            if key.startswith(keys.SIGNAL):
                self._signals.setdefault(keys.run_signalled(key), {})[key] = None
