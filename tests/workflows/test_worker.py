import os
from contextlib import closing

from evtype import EvtypeError
from evtype.workflows.worker import Worker


def obey(job, progress):
    print("noise that is no message")
    progress("process", os.getpid(), 0)
    if job == "refuse\n":
        raise EvtypeError("Refused.")
    if job == "fail\n":
        raise KeyError("a bug")
    if job == "die\n":
        os.kill(os.getpid(), 9)


def test_a_worker_keeps_its_process_until_that_crashes():
    ids = []
    with closing(Worker("tests.workflows.test_worker:obey", threads=1)) as worker:
        outcomes = [
            worker.do(job, lambda _, pid, total: ids.append(pid))
            for job in ("work", "refuse", "die", "fail", "work")
        ]
    ended = "The process ended with code -9."
    assert outcomes == [None, "Refused.", ended, "KeyError: 'a bug'", None]
    assert ids[0] == ids[1] == ids[2] and len(set(ids)) == 3
