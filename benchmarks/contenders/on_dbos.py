"""A synchronous DBOS workflow, which is its faster kind."""

import time

from dbos import DBOS, SetWorkflowID

from benchmarks.contenders.pacing import JOB, PACER

DBOS(config={"name": "bench", "system_database_url": JOB.postgres_url, "log_level": "ERROR"})
is_new = False


@DBOS.step()
def fetch(number: int) -> object:
    global is_new
    is_new = True
    return PACER.item(number)


@DBOS.workflow(max_recovery_attempts=1000)
def collector() -> None:
    PACER.start_stopwatch()  # So launching, and finding the workflow to recover, are not counted.
    items: list[object] = []
    while not (is_new or not JOB.resumes) or PACER.after(len(items)):
        items.append(fetch(len(items)))
    PACER.report([0])
    time.sleep(3600)


def main() -> None:
    DBOS.launch()
    if not JOB.resumes:
        with SetWorkflowID(JOB.id):
            DBOS.start_workflow(collector)
    time.sleep(86400)


if __name__ == "__main__":
    main()
