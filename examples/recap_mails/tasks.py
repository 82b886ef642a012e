"""After a game's night, each player in a village gets a recap by mail."""

import logging
from collections.abc import AsyncIterator
from pathlib import Path

from cluster import App, FailedJob, Retry, Unrecoverable, current_job
from examples.recap_mails.mailer import Mailer

log = logging.getLogger(__name__)

VILLAGES = {12: ["ann@example.com", "bob@example.com"]}
RETRY = Retry(attempts=4, initial=0.1, factor=2)


async def lifespan() -> AsyncIterator[Mailer]:
    yield Mailer(Path("outbox"))


app = App(lifespan=lifespan)


def players_of(village: int) -> list[str]:
    if village not in VILLAGES:
        raise Unrecoverable(f"there is no village {village}")
    return VILLAGES[village]


async def mail(player: str, village: int) -> None:
    await app.state.send(player, f"Last night in village {village}")


async def raise_alarm(failed: FailedJob) -> None:
    log.error("village %s got no recap: %s", failed.arguments["village"], failed.error.reason)


@app.task(queue="mail", retry=RETRY, on_failure=raise_alarm)
async def send_recap(village: int) -> int:
    players = players_of(village)
    for player in players:
        await current_job().checkpoint(f"mail-{player}", mail, player, village)
    return len(players)


@app.task(queue="mail", retry=RETRY)
async def send_recap_naively(village: int) -> int:
    """For contrast: each retry starts again from the first player."""
    players = players_of(village)
    for player in players:
        await mail(player, village)
    return len(players)
