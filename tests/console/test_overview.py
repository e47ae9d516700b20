"""What the overview says of workers and limits."""

from hibernate.testing.harness.polling import eventually

APP = """
    import asyncio, os

    billing = hibernate.Limit("billing", concurrent=1, key=lambda tenant: tenant)
    search = hibernate.Limit("search", rate="100/min", concurrent=5)
    mail = hibernate.Limit("mail", rate="1/h")
    unused = hibernate.Limit("unused", rate="5/s")

    @hibernate.tool(limit=billing)
    async def charge(tenant):
        while not os.path.exists("go"):
            await asyncio.sleep(0.05)

    @hibernate.tool(limit=search)
    def look():
        wait_for_file("go")

    @hibernate.tool(limit=mail)
    async def send(tenant):
        pass

    @hibernate.agent
    async def main(tenant):
        await (look() if tenant is None else charge(tenant))
        await send(tenant)
"""


def test_limits_show_their_running_and_waiting_calls(site, start_console):
    console = start_console()
    site.write(APP)
    worker = site.worker()
    for tenant in ("acme", "acme", "acme", "globex", None):
        site.client.start("main", tenant)
    api = console.api("view")

    def usage():
        return {one["name"]: (one["running"], one["waiting"]) for one in api.get("/stats").json()["limits"]}

    eventually(lambda: usage() == {"billing": (2, 2), "search": (1, 0), "mail": (0, 0), "unused": (0, 0)})
    stats = api.get("/stats").json()
    assert [one["pid"] for one in stats["workers"]] == [worker.pid]
    assert {one["name"]: one["allows"] for one in stats["limits"]} == {
        "billing": "1 at once for each key",
        "mail": "1/3600s",
        "search": "100/60s with 5 at once",
        "unused": "5/1s",
    }
    (site.folder / "go").touch()
    eventually(lambda: usage() == {"billing": (0, 0), "search": (0, 0), "mail": (0, 4), "unused": (0, 0)})
