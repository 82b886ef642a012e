"""Stands in for a mail server."""

from pathlib import Path


class Mailer:
    """Appends each mail to a file for its recipient. It is down while its folder is missing."""

    def __init__(self, outbox: Path) -> None:
        self._outbox = outbox

    async def send(self, address: str, text: str) -> None:
        if not self._outbox.is_dir():
            raise ConnectionError("the mailer is down")
        with (self._outbox / address).open("a", encoding="utf-8") as mailbox:
            print(text, file=mailbox)
