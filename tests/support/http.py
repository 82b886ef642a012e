"""One HTTP GET, never through a proxy."""

import urllib.error
import urllib.request
from functools import cache

TIMEOUT = 60.0


def http_get(url, tls=None):
    """The status and the body; status 0 if nothing answers."""
    try:
        with (_opener(tls) if tls else _plain_opener()).open(url, timeout=TIMEOUT) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError as error:
        return 0, str(error)


def _opener(tls=None):
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    return urllib.request.build_opener(*handlers)


_plain_opener = cache(_opener)
