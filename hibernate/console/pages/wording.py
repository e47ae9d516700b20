"""The sentences with which the pages explain stops, events and what has just been done."""

from hibernate.model.stop_codes import StopCode

REMEDIES = {
    StopCode.BAD_SIGNAL: "A signal does not fit what the agent expects. Retry without that signal.",
    StopCode.CODE_CHANGED: "The deployed code no longer fits this agent. Put the code back or add an "
    "upgrade, and then retry.",
    StopCode.COMPENSATION_FAILED: "An effect could not be undone. Say what became of it, or retry.",
    StopCode.CORRUPT: "Its stored data is damaged. Restore it from a backup, or roll back or erase it.",
    StopCode.CRASHING: "It keeps killing its worker. Fix the cause and retry, or cancel it by force.",
    StopCode.DRIFTED: "Its code took another path when it ran again. Fix the code and retry, or roll back.",
    StopCode.ERROR: "It raised an error. Fix the cause and retry, or roll back to an earlier checkpoint.",
    StopCode.ESCALATED: "It has asked a person a question. Answer it, and it goes on.",
    StopCode.EXPORTED: "It is to go on elsewhere. Resume it here only if its file will never be imported.",
    StopCode.NEWER_FORMAT: "A later version of hibernate stored it. Upgrade the workers and the console.",
    StopCode.RETRYING: "It will try again by itself. A wake ends the pause now.",
    StopCode.UNKNOWN_OUTCOME: "A call may or may not have taken effect. Look its key up at the provider, "
    "and say what happened.",
    StopCode.UNREAD_SIGNALS: "It ended with signals that it never received. They are listed below.",
    StopCode.UNREADABLE: "Its saved state cannot be loaded. Check the keys and the code, and then retry.",
    StopCode.WAKE_FAILED: "No worker could run it. Read the workers' log, fix the cause, and retry.",
}

# For an agent whose reason has no code.
STATES = {
    "ready": "It is waiting for a worker. If this lasts, check that one serves its queue.",
    "running": "A worker is running it now.",
    "hibernated": "It is asleep, and goes on by itself when what it waits for comes.",
    "paused": "It takes no step until it is resumed. Its signals queue meanwhile.",
    "needs_attention": "It has stopped, since it could go on only by guessing.",
    "failed": "An error has ended it. Fix the cause and retry, or roll back to an earlier checkpoint.",
    "completed": "It has finished.",
    "cancelled": "It was cancelled. It can still be forked from a checkpoint.",
    "stored": "This is a framework's thread or session, which no worker runs.",
}

NEEDS = {
    "approval": "Approval",
    "escalation": "Escalation",
    "unknown_outcome": "Unknown outcome",
    "stopped": "Stopped",
}

EVENTS = {
    "signal": "Received the signal",
    "waiting": "Began to wait for",
    "wait_failed": "The wait ended with an error",
    "crashed": "Its worker died",
    "handed_over": "Its worker gave it up in an outage",
    "approval_asked": "Asked for approval of",
    "needs_attention": "Stopped for a person",
    "wake_asked": "Told to wake",
    "cancel_asked": "Told to cancel",
    "forced_cancel_asked": "Told to cancel by force",
    "found_done": "Found to have taken effect:",
    "found_not_done": "Found to have had no effect:",
    "reveal": "Revealed",
}

NOTICES = {
    "approve": "Approved.",
    "deny": "Denied.",
    "resolve": "Your answer was sent.",
    "start": "Started.",
    "signal": "The signal was sent.",
    "wake": "It was told to wake.",
    "pause": "Paused.",
    "resume": "Resumed.",
    "cancel": "It was told to cancel.",
    "retry": "It will be tried again.",
    "drop": "The signals were dropped.",
    "rollback": "Rolled back.",
    "fork": "This is the new copy.",
    "save": "Saved.",
    "trigger": "Triggered.",
    "remove": "Removed.",
}
