from concurrent import futures

import pytest

from jaxbandit._study import schedule
from jaxbandit._study.blocks import Task


@pytest.mark.parametrize("count", [40, 5000])
def test_an_executor_of_unknown_size_is_sent_the_study_once_for_each_worker(monkeypatch, count):
    sent, holding = [], set()

    def work(token, payload, task):
        if payload is not None:
            holding.add(schedule._THIS_PROCESS)
        return {task[0]: "block"} if schedule._THIS_PROCESS in holding else schedule._THIS_PROCESS

    class ThreeInTurn(futures.Executor):
        def submit(self, function, token, payload, task):
            sent.append(payload)
            schedule._THIS_PROCESS = f"worker {len(sent) % 3}"
            future = futures.Future()
            future.set_result(function(token, payload, task))
            return future

    monkeypatch.setattr(schedule, "_work", work)
    monkeypatch.setattr(schedule, "_THIS_PROCESS", "", raising=False)
    tasks = [Task(block, [[0]]) for block in range(count)]
    finished = list(schedule._through_executor(ThreeInTurn(), tasks, "token", b"study"))
    assert sorted(finished) == [(task, {task.block: "block"}) for task in tasks]
    assert sent.count(b"study") == 3
