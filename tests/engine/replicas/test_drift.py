import pytest

from tests.engine.replicas.conftest import delivered, soon
from tests.support.builders import NAMES, answer, rollout
from tests.support.in_process import scorer

pytestmark = pytest.mark.anyio
STEPS = 14


async def train(replicas):
    """From step 9 on, the policy lists everything. Each group goes to the next replica."""
    for step in range(STEPS):
        for group in range(6):
            answers = [answer(*NAMES[: 8 if step > 8 else 2 + n % 2], f"Miss {n}") for n in range(4)]
            rows = [rollout(text, paper_context=f"Paper {step} {group}.") for text in answers]
            await replicas[group % len(replicas)](*rows, {"response": 5}, run="r", step=step)


def report(score):
    reports = score.runtime.watcher.reports
    return reports[0] if reports and reports[0].headline.last_step == STEPS - 1 else None


async def test_each_replica_reports_on_the_whole_run_as_one_server_would_and_a_finding_alerts_once(start, judge):
    async with scorer(judge, "main") as alone:
        await train([alone])
        await soon(lambda: report(alone))
    await train(replicas := await start(3))
    await soon(lambda: all(map(report, replicas)))

    def said(score):
        return report(score).headline.verdict, [(one.signal, one.step, one.detail) for one in report(score).findings]

    assert said(alone)[0] == "gamed" and [said(one) for one in replicas] == [said(alone)] * 3
    await delivered(*replicas)
    subjects = [(notice["subject"], notice["state"]) for notice in judge.alerts if notice["alert"] == "reward_drift"]
    assert subjects and len(set(subjects)) == len(subjects)
