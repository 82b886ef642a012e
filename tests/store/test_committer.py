import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cluster.core.changes import ABSENT, EXISTS, TXN_BYTES, TXN_OPS, Change
from cluster.store.committer import Committer
from cluster.store.memory import MemoryStore
from cluster.store.port import NAMESPACE_BYTES, LeaseGone, Rejected, StoreError
from tests.store.helpers import load, values
from tests.support.wait import until_async


class Recording(MemoryStore):
    def __init__(self):
        super().__init__()
        self.txns = []
        self.error = None
        self.open = asyncio.Event()
        self.open.set()

    async def commit(self, changes):
        self.txns.append(changes)
        await self.open.wait()
        if self.error:
            raise self.error
        return await super().commit(changes)

    @property
    def sizes(self):
        return [len(txn) for txn in self.txns]


@pytest.fixture
def store():
    return Recording()


def putting(name, width=1, value=b"v", **options):
    return Change(puts=[(f"{name}/{index}", value) for index in range(width)], **options)


async def outcomes(committer, changes):
    return await asyncio.gather(*map(committer.submit, changes), return_exceptions=True)


async def test_changes_of_one_tick_share_a_txn_and_get_a_verdict_each(store):
    changes = [putting("a", guards=[("n", ABSENT)]), putting("b", guards=[("n", EXISTS)]), putting("c")]
    assert await outcomes(Committer(store), changes) == [2, 0, 2]
    assert store.sizes == [3]


@pytest.mark.parametrize(
    ("count", "width", "size", "sizes"),
    [(130, 1, 1, [127, 3]), (20, 112, 1, [16, 4]), (2, TXN_OPS, 1, [1, 1]), (5, 1, 600_000, [2, 2, 1])],
)
async def test_txns_are_filled_to_the_limits(store, count, width, size, sizes):
    await outcomes(Committer(store), [putting(index, width, b"x" * size) for index in range(count)])
    assert store.sizes == sizes


async def test_the_fullest_txns_fit_etcd_under_the_longest_namespace(etcd, namespace, closing):
    committer = Committer(closing(etcd.store(namespace.ljust(NAMESPACE_BYTES, "n"))))
    guards = [(f"g{index}", ABSENT) for index in range(TXN_OPS)]
    changes = [putting(index, 64, b"x" * 200, guards=guards[:64]) for index in range(64)]
    changes.append(putting("big", TXN_OPS, b"x" * (TXN_BYTES // TXN_OPS - 12), guards=guards))
    assert all(await asyncio.gather(*map(committer.submit, changes)))
    assert committer.errors == 0


@pytest.mark.parametrize("change", [putting("a", TXN_OPS + 1), putting("a", value=b"x" * TXN_BYTES)])
async def test_an_oversized_change_is_refused_without_being_sent(store, change):
    with pytest.raises(Rejected, match="is over"):
        await Committer(store).submit(change)
    assert store.txns == []


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("first", [putting("a/b"), Change(deletes=["a/b/0"]), Change(clears=["a/"])])
async def test_a_write_is_kept_apart_from_whatever_touches_its_keys(first, order):
    others = [Change([("a/b/0", ABSENT)]), putting("a/b"), Change(deletes=["a/b/0"]), Change(clears=["a/b/"])]
    for second in others:
        store = Recording()
        await outcomes(Committer(store), [first, second][::order])
        assert store.txns == [[first], [second]][::order]


keys = st.sampled_from(["a", "a/1", "a/2", "a/2/x", "b/1", "c"])
guard_lists = st.lists(st.tuples(keys, st.sampled_from([ABSENT, EXISTS])), max_size=2)
any_change = st.one_of(
    st.builds(Change, guard_lists, puts=st.lists(st.tuples(keys, st.binary(min_size=1)), max_size=2)),
    st.builds(Change, guard_lists, deletes=st.lists(keys, max_size=2)),
    st.builds(Change, guard_lists, clears=st.lists(st.sampled_from(["a/", "a/2/", "b/"]), max_size=2)),
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(any_change, max_size=20))
def test_group_commit_ends_as_if_changes_went_one_by_one(changes):
    async def run(together):
        store = MemoryStore()
        committer = Committer(store)
        groups = [changes] if together else [[change] for change in changes]
        verdicts = [verdict for group in groups for verdict in await outcomes(committer, group)]
        return [(type(v), bool(v)) for v in verdicts], [(item.key, item.value) for item in await load(store)]

    assert asyncio.run(run(together=True)) == asyncio.run(run(together=False))


async def test_a_hot_key_does_not_hold_up_other_changes(store):
    await outcomes(Committer(store), [putting("hot"), putting("hot"), putting("hot"), putting("cold")])
    assert store.sizes == [2, 1, 1]


async def test_only_the_guilty_change_of_a_rejected_txn_fails(store):
    changes = [putting(index, lease=99 if index == 6 else 0) for index in range(10)]
    verdicts = await outcomes(Committer(store), changes)
    assert [type(verdict) for verdict in verdicts] == [int] * 6 + [LeaseGone] + [int] * 3
    assert len(await load(store)) == 9


async def test_an_unknown_outcome_is_reported_and_never_sent_again(store):
    seen = []
    committer = Committer(store, on_commit=lambda seconds, ok: seen.append(ok))
    error = store.error = StoreError("timed out")
    assert await outcomes(committer, [putting("a"), putting("b")]) == [error, error]
    store.error = None
    assert await committer.submit(putting("a"))
    assert (store.sizes, seen, committer.commits, committer.errors) == ([2, 1], [False, True], 1, 1)


async def test_txns_in_flight_are_bounded_and_the_rest_gather_meanwhile(store):
    committer, futures = Committer(store, in_flight=2), []
    store.open.clear()
    for index in range(10):
        futures.append(committer.submit(putting(index)))
        await asyncio.sleep(0)
    assert store.sizes == [1, 1]
    store.open.set()
    assert all(await asyncio.gather(*futures))
    assert store.sizes == [1, 1, 8]


async def test_cancelling_withdraws_an_unsent_change_and_disturbs_no_other(store):
    committer = Committer(store, in_flight=1)
    store.open.clear()
    sent, beside = committer.submit(putting("sent")), committer.submit(putting("beside"))
    await until_async(lambda: store.txns)
    unsent, last = committer.submit(putting("unsent")), committer.submit(putting("last"))
    sent.cancel()
    unsent.cancel()
    store.open.set()
    assert await beside and await last
    assert await values(store, "sent/0", "unsent/0") == [b"v", None]


async def test_closing_fails_every_open_change_and_writes_nothing_more(store):
    committer = Committer(store, in_flight=1)
    store.open.clear()
    futures = [committer.submit(putting("sent"))]
    await until_async(lambda: store.txns)
    futures.append(committer.submit(putting("queued")))
    committer.close()
    futures.append(committer.submit(putting("late")))
    store.open.set()
    assert [type(future.exception()) for future in futures] == [StoreError] * 3
    assert await load(store) == []
