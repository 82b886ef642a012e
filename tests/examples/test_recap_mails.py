from collections import Counter

import pytest

from examples.recap_mails.tasks import app, send_recap, send_recap_naively

ANN, BOB = "ann@example.com", "bob@example.com"


class FakeMailer:
    def __init__(self):
        self.sent = Counter()
        self.failures_left = Counter()

    async def send(self, address, text):
        if self.failures_left[address]:
            self.failures_left[address] -= 1
            raise ConnectionError("the mailer is down")
        self.sent[address] += 1


@pytest.fixture
def mailer():
    return FakeMailer()


@pytest.fixture
def cluster(make_cluster, mailer):
    return make_cluster(app, state=mailer)


def alarms(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "examples.recap_mails.tasks"]


@pytest.mark.parametrize(("task", "mails_to_ann"), [(send_recap_naively, 3), (send_recap, 1)])
def test_checkpoints_spare_the_first_player_the_second_ones_retries(
    cluster, mailer, caplog, task, mails_to_ann
):
    mailer.failures_left[BOB] = 2
    job = cluster.enqueue(task.bind(12))
    cluster.run_until_done()
    assert (job.result(), job.info().attempt) == (2, 3)
    assert mailer.sent == {ANN: mails_to_ann, BOB: 1}
    assert alarms(caplog) == []


def test_with_the_mailer_down_it_fails_after_four_attempts_and_succeeds_when_retried(cluster, mailer, caplog):
    mailer.failures_left.update({ANN: 1000, BOB: 1000})
    client = cluster.blocking_client
    with client.events(id="recap-12") as events:
        job = cluster.enqueue(send_recap.bind(12).options(id="recap-12"))
        cluster.run_until_done()
        seen = [next(events) for _ in range(8)]
    assert [event.attempt for event in seen if event.kind == "started"] == [1, 2, 3, 4]
    assert [event.kind for event in seen if event.kind != "started"] == ["retrying"] * 3 + ["failed"]
    assert (job.info().state, job.info().attempt) == ("failed", 4)
    assert alarms(caplog) == ["village 12 got no recap: ConnectionError: the mailer is down"]

    mailer.failures_left.clear()
    client.retry("recap-12")
    cluster.run_until_done()
    assert job.result() == 2
    assert mailer.sent == {ANN: 1, BOB: 1}
    assert len(alarms(caplog)) == 1


def test_an_unknown_village_is_not_retried(cluster):
    cluster.enqueue(send_recap.bind(13))
    job = cluster.run_one()
    assert (job.state, job.error.reason) == ("failed", "Unrecoverable: there is no village 13")
