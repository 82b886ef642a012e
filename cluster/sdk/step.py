"""A step of a workflow, and the placeholder for its result."""

from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar, cast

from cluster.core.errors import InvalidInput
from cluster.sdk.placeholder import Placeholder

R = TypeVar("R", covariant=True)

_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul"
_USES = "bool len iter contains getitem call str format bytes int float index round hash neg abs"
_COMPARISONS = "eq ne lt le gt ge"


class Step(Generic[R]):
    """Made by `Workflow.step` and `Workflow.map`."""

    def __init__(self, owner: object, name: str, decode: Callable[[str], R]) -> None:
        self.owner = owner
        self.name = name
        self.decode = decode

    @property
    def result(self) -> R:
        """Stands for the result in another step's arguments, and makes that step wait for this one."""
        return cast(R, Result(self))

    def __repr__(self) -> str:
        return f"<Step {self.name!r}>"


class Group:
    """Made by `Workflow.group`."""

    def __init__(self, owner: object, name: str) -> None:
        self.owner = owner
        self.name = name

    def __repr__(self) -> str:
        return f"<Group {self.name!r}>"


class Result(Placeholder):
    """To a type checker it is the value itself, so every use as one has to be refused here."""

    __slots__ = ("_step",)

    def __init__(self, step: Step[Any]) -> None:
        self._step = step

    def __repr__(self) -> str:
        return f"<the result of step {self._step.name!r}>"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse(self)


def step_of(result: Result) -> Step[Any]:
    return result._step


def _refuse(result: Result, *_: object) -> NoReturn:
    raise InvalidInput(
        f"the result of step {result._step.name!r} does not exist until the workflow runs: "
        "pass it whole to another step, and use it inside that task"
    )


for _name in f"{_USES} {_COMPARISONS} {_OPERATORS} r{_OPERATORS.replace(' ', ' r')}".split():
    setattr(Result, f"__{_name}__", _refuse)
