import socket

import pytest
from pydantic import create_model

from cluster import App, Breaker, Cron, Every, InvalidInput, Limit, Rate, Retry, current_job
from cluster.core.policy import Options, RatePolicy, SchedulePolicy


def charge(tenant: str, cents: int = 0) -> int: ...


def specs_of(fn=charge, **options):
    app = App()
    app.task(**options)(fn)
    return app.specs()


def test_a_spec_tells_the_node_everything_about_a_task():
    task, hook = specs_of(
        name="pay",
        queue="money",
        threads=True,
        timeout=5,
        rate=Rate(10, per=60, key="tenant"),
        order_by="tenant",
        schedule=[
            Cron("0 9 * * *", "Europe/Paris", arguments={"tenant": "a"}),
            Every(60, arguments={"tenant": "b"}),
        ],
        on_failure=print,
    )
    assert (task.name, task.queue, task.kind, task.order_by) == ("pay", "money", "thread", "tenant")
    assert (task.params, task.required, task.options) == (
        ("tenant", "cents"),
        ("tenant",),
        Options(timeout=5),
    )
    assert task.rate == RatePolicy(10, 60, key="tenant")
    assert task.schedules == (
        SchedulePolicy("pay", "0 9 * * *", "Europe/Paris", payload='{"tenant":"a"}'),
        SchedulePolicy("pay-2", every=60, payload='{"tenant":"b"}'),
    )
    assert task.on_failure
    assert (hook.name, hook.queue, hook.open_params) == ("pay:on_failure", "money", True)
    assert (hook.rate, hook.options) == (None, Options(keep_success=0))


def test_the_signature_changes_with_a_models_fields_but_not_with_its_defaults():
    def signature(**fields):
        def take(order): ...

        take.__annotations__["order"] = create_model("Order", **fields)
        return specs_of(take)[0].signature

    assert signature(n=(int, 1)) == signature(n=(int, 2)) != signature(n=(str, "1"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"timout": 1}, "did you mean 'timeout'"),
        ({"queue": ""}, "queue's name"),
        ({"timeout": -1}, "timeout"),
        ({"retry": Retry(0)}, "retry attempts"),
        ({"retry": Retry(initial=60, cap=5)}, "must not be less than initial"),
        ({"retry": Retry(delays=[1], factor=2)}, "not both"),
        ({"retry": Retry(on="OSError")}, "exception classes"),
        ({"limit": 5}, "must be a Limit"),
        ({"limit": Limit(0)}, "concurrency limit"),
        ({"limit": Limit(1, key="tennant")}, "limit's key must name an argument.*did you mean 'tenant'"),
        ({"rate": Rate(1, per=0)}, "period"),
        ({"breaker": Breaker("psp", when_open="fallback")}, "needs the task to have a fallback"),
        ({"order_by": "who"}, "order_by must name an argument"),
        ({"schedule": "0 9 * * *"}, "must be Cron"),
        ({"schedule": Cron("61 * * * *")}, "bad cron expression"),
        ({"schedule": Cron("* * * * *", "Europe/Pari")}, "did you mean 'Europe/Paris'"),
        ({"schedule": Every(0)}, "interval"),
        ({"schedule": Every(5)}, "schedule 'charge': missing argument 'tenant'"),
        ({"schedule": [Every(5, name="a"), Every(6, name="a")]}, "schedule named 'a' already"),
        ({"fallback": App().task(lambda: None, name="sorry")}, "does not take 'tenant'"),
        ({"on_retry": lambda error: None}, r"takes \(error, attempt\)"),
        ({"on_failure": "alert"}, "on_failure must be a function"),
    ],
)
def test_a_wrong_option_is_refused_naming_the_task(options, words):
    with pytest.raises(InvalidInput, match=f"^task 'charge': .*{words}"):
        specs_of(**options)


def generator():
    yield


def spread(*items): ...
def by_position(n, /): ...
def unresolved(order: "Missing"): ...  # noqa: F821
def opaque(connection: socket.socket): ...
def opaque_result() -> socket.socket: ...


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (generator, "generator"),
        (spread, r"\*items"),
        (by_position, "positional-only"),
        (unresolved, "argument 'order' cannot be resolved.*Missing"),
        (opaque, "argument 'connection' has a type that JSON cannot carry"),
        (opaque_result, "the result has a type that JSON cannot carry"),
    ],
)
def test_a_function_that_cannot_be_a_task_is_refused_by_name(fn, words):
    with pytest.raises(InvalidInput, match=f"^task '{fn.__name__}': .*{words}"):
        specs_of(fn)


def test_two_tasks_cannot_share_a_name():
    app = App()
    app.task(charge)
    with pytest.raises(InvalidInput, match=r"task 'charge': .*test_app.py:\d+ and .* both have this name"):
        app.task(lambda: None, name="charge")


def test_tasks_that_share_a_gate_must_define_it_alike():
    app = App()
    app.task(charge, name="one", breaker=Breaker("psp"))
    app.task(charge, name="two", breaker=Breaker("psp"))
    with pytest.raises(
        InvalidInput, match="task 'three': the breaker 'psp' is defined differently by task 'one'"
    ):
        app.task(charge, name="three", breaker=Breaker("psp", failures=2))
    assert list(app.tasks) == ["one", "two"]


def test_outside_a_job_there_is_no_current_job_and_only_a_replaced_state():
    app = App()
    with pytest.raises(RuntimeError, match="only inside a running job"):
        current_job()
    with app.use_state("fake"):
        assert app.state == "fake"
    with pytest.raises(RuntimeError, match="use_state"):
        _ = app.state
