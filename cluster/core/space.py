"""How full the store may get, as shares of its quota, and what gives way first."""

EVICT_FROM = 0.35  # drop the oldest evictable jobs, and keep less history
REFUSE_FROM = 0.5  # refuse new jobs; what is left lets the accepted ones finish
HOLD_FROM = 0.85  # start nothing more: results that must be kept would fill the store

HISTORY = 60.0
_LOAD_RATE = 50_000  # jobs a second that a joining node loads, at the least


def history_to_keep(used: int, quota: int, backlog: int) -> float:
    """Seconds. Never so few that compaction would abort a joining node's load again and again."""
    if used < EVICT_FROM * quota:
        return HISTORY
    return max(10.0 if used < 0.9 * REFUSE_FROM * quota else 0.5, backlog / _LOAD_RATE)


def cost(payload_bytes: int) -> int:
    """Roughly what a new job adds to the store, before compaction."""
    return 600 + payload_bytes + payload_bytes // 4
