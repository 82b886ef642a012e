import json
from collections import Counter

from opentelemetry.sdk.trace import TracerProvider

from cluster import BlockingClient, Workflow
from tests.support.nodes import Nodes
from tests.web.traced import split, square, total


def test_a_workflow_that_ran_on_two_nodes_is_one_connected_trace(etcd, tmp_path):
    flow = Workflow("squares")
    squares = flow.map(square, over=flow.step(split.bind(3)).result)
    flow = flow.returns(flow.step(total.bind(squares.result)))
    with Nodes(etcd.endpoint, "tests.web.traced:app", tmp_path, env={"SPANS": tmp_path}) as nodes:
        both = [nodes.spawn(name=name, queues=name) for name in ("east", "west")]
        with BlockingClient([node.wait_ready().address for node in both]) as client:
            with TracerProvider().get_tracer("test").start_as_current_span("request") as request:
                run = client.start(flow, id="run-1")
            assert run.result(timeout=60) == 5
        assert [node.stop() for node in both] == [0, 0]

    spans = [json.loads(line) for file in tmp_path.glob("*.spans") for line in file.read_text().splitlines()]
    assert {int(span["context"]["trace_id"], 16) for span in spans} == {request.context.trace_id}
    names = {int(span["context"]["span_id"], 16): span["name"] for span in spans}
    names[request.context.span_id] = "request"
    assert Counter(
        (
            names[int(span["parent_id"], 16)],
            span["name"],
            *(span["attributes"].get(f"jobcluster.{name}") for name in ("run", "node", "outcome")),
        )
        for span in spans
    ) == {
        ("request", "split", "run-1", "east", "succeeded"): 1,
        ("request", "square", "run-1", "west", "succeeded"): 3,
        ("square", "multiply", None, None, None): 3,
        ("request", "total", "run-1", "east", "error"): 1,
        ("request", "total", "run-1", "east", "succeeded"): 1,
    }
