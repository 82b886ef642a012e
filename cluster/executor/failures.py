"""From whatever a task raised to a Done frame of bounded size."""

import traceback
from pathlib import Path

from cluster.core import limits
from cluster.core.frames import Done
from cluster.core.policy import RetryPolicy
from cluster.core.records import Failure
from cluster.core.retry import worth_retrying
from cluster.sdk.errors import RetryAfter, Unrecoverable
from cluster.sdk.policies import class_name

_OURS = (str(Path(__file__).parent), "<frozen importlib", str(Path(traceback.__file__).parent / "importlib"))


def after_error(ref: int, error: BaseException, policy: RetryPolicy) -> Done:
    cause = sole_cause(error)
    failure = Failure(reason_of(cause), clip(type(cause).__name__, limits.NAME_LENGTH), traceback_of(error))
    if isinstance(cause, RetryAfter):
        return Done(ref, "error", error=failure, retry_after=getattr(cause, "seconds", None))
    classes = {class_name(kind) for raised in (error, cause) for kind in type(raised).__mro__}
    final = isinstance(cause, Unrecoverable) or not worth_retrying(policy, classes)
    return Done(ref, "unrecoverable" if final else "error", error=failure)


def refusal(type: str, what: str, error: BaseException) -> Failure:
    """For a payload or a result that does not fit. Only an unexpected error has a traceback."""
    if isinstance(error, ValueError):
        return Failure(clip(f"{what}: {_message(error)}", limits.REASON_LENGTH), type)
    return Failure(clip(f"{what}: {reason_of(error)}", limits.REASON_LENGTH), type, traceback_of(error))


def sole_cause(error: BaseException) -> BaseException:
    """A TaskGroup wraps even a single error."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def reason_of(error: BaseException) -> str:
    name, message = type(error).__name__, _message(error)
    return clip(f"{name}: {message}" if message else name, limits.REASON_LENGTH)


def traceback_of(error: BaseException) -> str:
    """From the first frame that is the user's."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OURS):
        frames = frames.tb_next
    try:
        parts = traceback.format_exception(type(error), error, frames)
    except BaseException:
        parts = [*traceback.format_tb(frames), reason_of(error)]
    theirs = (part for part in parts if not part.startswith(f'  File "{_OURS[0]}'))
    return clip("".join(clip(part, 2 * limits.REASON_LENGTH) for part in theirs), limits.TRACEBACK_LENGTH)


def clip(text: str, most: int) -> str:
    """Valid Unicode of at most `most` characters. The middle goes, since both ends tend to matter."""
    if len(text) > 2 * most:
        text = text[:most] + text[-most:]
    text = text.encode(errors="backslashreplace").decode()
    half = (most - 5) // 2
    return text if len(text) <= most else f"{text[:half]} […] {text[-half:]}"


def _message(error: BaseException) -> str:
    try:
        return " ".join(clip(str(error), limits.REASON_LENGTH).split())
    except BaseException:
        return "(its message cannot be shown: __str__ failed)"
