"""Agents whose calls format 1 stored under other rules. Run as a script, this stores them in `./effects`."""

import shutil
import time

import hibernate


def log(text):
    with open("ledger", "a") as file:
        print(text, file=file)


@hibernate.tool(effect="read")
def orders_since(moment):
    return 3


@hibernate.tool
def pay(what):
    log(f"{what} {hibernate.current_call().key}")
    if what == "lost":
        raise ConnectionResetError
    return what


async def report():
    count = await orders_since(hibernate.now())
    await pay("fee")
    await hibernate.receive("go")
    return await pay(count)


@hibernate.agent
async def timed():
    return await report()


@hibernate.agent
async def failed():
    await hibernate.checkpoint(milestone="start")
    return await pay("lost")


if __name__ == "__main__":
    import subprocess
    import sys

    shutil.copy(__file__, "app.py")
    with hibernate.Client() as client:
        with subprocess.Popen([sys.executable, "-m", "hibernate", "worker", "app"]) as worker:
            for name, state in (("timed", "hibernated"), ("failed", "failed")):
                case = client.start(name, id=name)
                while case.status().state != state:
                    time.sleep(0.05)
            worker.terminate()
        shutil.copytree(".hibernate/store", "effects/store")
        shutil.copy(".hibernate/keys.json", "effects/test-keys.json")
