"""A run's graph, indexed for folding, and the names of the run's jobs and results."""

from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2s

import msgspec
from msgspec import Struct

from cluster.core import keys
from cluster.core.graph import CallSpec, Graph, Input, StepSpec
from cluster.core.policy import Ref
from cluster.core.records import Job
from cluster.core.runs.check import dependencies
from cluster.core.runs.state import ON_ERROR, UNDO

Path = tuple[str | int, ...]

_decode_graph = msgspec.json.Decoder(Graph).decode


class Work(Struct, frozen=True):
    """What a pass over a map goes through. It holds for the whole pass, from any cursor on."""

    items: Sequence[msgspec.Raw] = ()
    skip: Collection[int] = ()
    done: int = 0  # of those to skip, how many succeeded before a resume
    problem: str = ""  # why there are no items


class Plan:
    """All of this stays the same for the life of a run. A set of steps is a number, with a bit for each."""

    def __init__(self, run: Job, salt: str, payload: str) -> None:
        """Raises BadRecord or LookupError if the payload is not a graph that was checked."""
        self.graph = graph = _decode_graph(payload)
        self.steps: Sequence[StepSpec] = graph.steps
        self.index = {step.name: number for number, step in enumerate(graph.steps)}
        self.caps = {group.name: group.concurrency for group in graph.groups}
        self.salt = salt
        self.stem = stem_of(run, salt)
        before = [[self.index[name] for name in dependencies(step)] for step in graph.steps]
        self.needs = [sum(1 << other for other in others) for others in before]
        self.descendants = [0] * len(before)
        for number in reversed(range(len(before))):
            for other in before[number]:
                self.descendants[other] |= self.descendants[number] | 1 << number
        self._run = msgspec.structs.replace(run, payload="", run="")
        self._secret = salt.encode()

    def call(self, slot: str) -> CallSpec:
        head = slot.partition("/")[0]
        if head == ON_ERROR:
            call = self.graph.on_error
        else:
            step = self.steps[int(head.removesuffix(UNDO))]
            call = step.undo if head.endswith(UNDO) else step.call
        assert call
        return call

    def job_id(self, slot: str, resumes: int) -> str:
        """Ids end in a keyed hash, so nobody can take one before the run does, and a fold needs no guard."""
        name = f"{self.stem}{slot.replace('/', '.')}.{resumes}"
        return f"{name}.{blake2s(name.encode(), key=self._secret, digest_size=8).hexdigest()}"

    def job_key(self, slot: str, resumes: int) -> str:
        return keys.job(self.call(slot).queue, self.job_id(slot, resumes))

    def queues(self) -> set[str]:
        calls = [self.graph.on_error, *(call for step in self.steps for call in (step.call, step.undo))]
        return {call.queue for call in calls if call}

    def result_ref(self, path: Path, name: str) -> Ref:
        step = self.index[name]
        if spec := self.steps[step].map:
            return Ref(path, keys.step_result(self._run, f"{step}/"), many=True, outcome=spec.collect)
        return Ref(path, keys.step_result(self._run, str(step)))

    def refs(self, inputs: Iterable[Input], under: Path = ()) -> tuple[Ref, ...]:
        return tuple(self.result_ref(under + one.path, one.step) for one in inputs)

    def list_ref(self, path: Path, step: int) -> Ref | None:
        """Where a map's list is, unless it is in the graph."""
        spec = self.steps[step].map
        assert spec
        if spec.over:
            return self.result_ref(path, spec.over)
        return None if spec.items else Ref(path, keys.map_list(self._run, step), many=True)


def stem_of(run: Job, salt: str) -> str:
    """How the ids of a run's jobs start. Like generated ids, they sort by time."""
    return f"{int(run.created * 1000):011x}{blake2s(salt.encode(), digest_size=3).hexdigest()}."
