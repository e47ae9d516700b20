"""What each order in the inbox does to an agent. No code of the agent's has to be loaded for it."""

from hibernate.snapshot.manifest import Manifest, Message


def obey(manifest: Manifest, order: Message) -> None:
    match order.kind:
        case "pause" | "resume":
            manifest.paused, manifest.paused_until_ms = order.kind == "pause", order.at_ms
        case "cancel" | "kill":
            manifest.cancels, manifest.winding_down = manifest.cancels + 1, True
            manifest.forced |= order.kind == "kill"
            manifest.paused, manifest.paused_until_ms = False, None
        case "wake":
            for wait in manifest.waits.values():
                # One that began after the order was sent may be a cooling-off period, and stays whole.
                if wait.is_sleep and wait.since_ms <= (order.at_ms or 0):
                    wait.until_ms = wait.since_ms
        case "child":
            for wait in manifest.waits.values():
                wait.news += bool(wait.child) and order.name in (wait.child, "")
    if manifest.state == "needs_attention" and order.kind in ("retry", "resolve", "cancel", "kill"):
        manifest.state, manifest.reason = "ready", None
