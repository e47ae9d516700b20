"""Every command, with its module and its line in `hibernate --help`, which imports none of the modules."""

from typing import NamedTuple


class Listed(NamedTuple):
    name: str
    module: str  # In `hibernate.cli`. Its Typer app, `commands`, has the command.
    summary: str  # The first line of the command's docstring. A test keeps the two the same.


PANELS = {
    "Run": (
        Listed("worker", "worker", "Run agents until SIGTERM or Ctrl-C."),
        Listed(
            "scheduler",
            "worker",
            "Run timers, take back lost leases and rebuild Redis, for a fleet of stock RQ workers.",
        ),
        Listed("console", "console", "Serve the web console and the HTTP API. Needs both keys."),
        Listed(
            "demo",
            "demo.command",
            "Kill a worker in the middle of a refund, and watch the agent go on without repeating it.",
        ),
        Listed(
            "check",
            "check",
            "Before a deploy: say which sleepers would not wake on this code, and why. Changes nothing.",
        ),
        Listed(
            "soak",
            "soak",
            "Run agents for weeks under faults, on servers of its own, and check every promise from outside.",
        ),
    ),
    "Look": (
        Listed("ls", "ls", "List agents, threads and sessions, newest first. Needs only the store key."),
        Listed(
            "stats",
            "stats",
            "Count agents by state and name; show queues, timers, workers and Redis. "
            "Needs only the store key.",
        ),
        Listed(
            "status",
            "status",
            "Show an agent's state, what it waits for and its pending calls, redacted. "
            "Needs only the store key.",
        ),
        Listed(
            "log",
            "status",
            "Show an agent's calls, attempts, wakes and crashes, and who decided what. "
            "Needs only the store key.",
        ),
        Listed(
            "tail",
            "status",
            "Follow the events that an agent emits, redacted, and the changes of its state. Needs both keys.",
        ),
        Listed(
            "signals",
            "signals",
            "List the signals that an agent has not received, redacted, oldest first. Needs both keys.",
        ),
        Listed(
            "inspect",
            "inspect",
            "Show an agent's stack, locals, history, calls and sizes, redacted. Needs only the store key.",
        ),
        Listed(
            "checkpoints",
            "inspect",
            "List the snapshots that the store keeps of an agent, oldest first. Needs only the store key.",
        ),
        Listed(
            "diff",
            "inspect",
            "Show what changed in an agent from checkpoint A to B, redacted. Needs only the store key.",
        ),
        Listed(
            "files",
            "files",
            "List the files in an agent's workspaces, with redacted names, or copy them. Needs both keys.",
        ),
        Listed(
            "notes", "notes", "Show a namespace's notes, redacted, newest first. Needs only the store key."
        ),
    ),
    "Act on one agent or many": (
        Listed(
            "start",
            "control",
            "Start an agent, and print its id. "
            "Each line of --jsonl is an object with id, args, kwargs and tags.",
        ),
        Listed("schedule", "schedule", "Start an agent at each firing of a cron line. Needs both keys."),
        Listed("signal", "control", "Send a value to `receive(NAME)`."),
        Listed(
            "ask",
            "ask",
            "Send a value to `receive_request(NAME)`, and print the reply, redacted. Needs both keys.",
        ),
        Listed("wake", "control", "End the `sleep` or `sleep_until` that agents are in."),
        Listed(
            "pause", "control", "Stop agents at their next boundary, until `resume`. Their signals queue."
        ),
        Listed("resume", "control", "End a pause."),
        Listed("cancel", "control", "Raise `Cancelled` at agents' next boundary, and in their children."),
        Listed(
            "retry",
            "control",
            "Let agents that have failed or need attention go on from their last boundary, on today's code.",
        ),
    ),
    "Answer, repair or move one agent": (
        Listed("approve", "repair", "Let a call that needs approval be made."),
        Listed(
            "deny", "repair", "Refuse a call that needs approval. The agent gets `Denied`, with the reason."
        ),
        Listed(
            "resolve",
            "repair",
            "Answer an escalation, or say what became of a call whose outcome is unknown.",
        ),
        Listed("drop-signals", "signals", "Discard unread signals, so that the agent never receives them."),
        Listed(
            "rollback",
            "repair",
            "Make an agent go on from a checkpoint. "
            "If effects were made since, it lists them and needs consent.",
        ),
        Listed(
            "fork",
            "repair",
            "Start a copy of an agent from a checkpoint, and print its id. The original goes on as it was.",
        ),
        Listed(
            "export",
            "export_import",
            "Write an agent to a sealed file, and pause it here so that it does not run in two places.",
        ),
        Listed(
            "import",
            "export_import",
            "Add an exported agent to this installation. Run it again if it is cut off.",
        ),
    ),
    "Look after the installation": (
        Listed(
            "nightly",
            "nightly",
            "Keep agents asleep each day between two times. "
            "`list` shows the rules, and `remove ID` ends one.",
        ),
        Listed(
            "token",
            "token",
            "Create, list or revoke the tokens for the console and the HTTP API. Needs both keys.",
        ),
        Listed(
            "keygen",
            "keygen",
            "Print a new store key and vault key. Keep them: nothing stored opens without them.",
        ),
        Listed(
            "rotate-keys", "rotate_keys", "Replace the store key, the vault key or both, while agents run."
        ),
        Listed(
            "erase",
            "erase",
            "Destroy an agent, or all that is stored of a person, for good. Run it again if it is cut off.",
        ),
        Listed(
            "doctor",
            "doctor",
            "Check Redis, the store and the keys. A worker refuses to start where a check fails.",
        ),
        Listed(
            "verify",
            "verify",
            "Read and authenticate every retained snapshot, record, signal and note. Changes nothing.",
        ),
    ),
}
COMMANDS = {command.name: command for panel in PANELS.values() for command in panel}
