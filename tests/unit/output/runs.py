"""Runs to display, told as events at fixed times."""

from fabroll.model import events
from fabroll.model.changes import Change, Outstanding
from fabroll.model.events import PlanEntry
from fabroll.model.findings import Finding
from fabroll.roll.progress import Progress

THREE_AM = 1_767_236_400  # 2026-01-01 03:00:00 UTC
HOSTS = ("m1", "m2", "m3")
OLD_KERNEL, NEW_KERNEL = "6.1.0-17-amd64", "6.1.0-18-amd64"
ADDRESS = "https://api.example.com/healthz"
RESUME = "fab -H m1,m2,m3 rolling-restart --mode system --timeout 10m --allow fencing-off:m1 --yes --resume"
NO_FENCING = Finding("fencing-off", "warning", None, "fencing is off", "Set stonith-enabled=true.")
NO_QUORUM = Finding("no-quorum", "error", "m2", "the cluster has no quorum", "Start the missing nodes.")
HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\u202eabc\x00[bold red]x[/] :smile: <script>alert(1)</script>"
STEP_SECONDS = {"gate": 1, "drain": 4, "restart": 1, "prove": 24, "ready": 6, "restore": 1, "settle": 3}


def at(seconds):
    return THREE_AM + seconds


def planned(hosts=HOSTS, *findings, batch=1):
    *followers, leader = hosts
    plan = [PlanEntry(host, "follower", "reboot", batch=n // batch) for n, host in enumerate(followers)]
    moves = (f"vip moves to {hosts[0]}", "etcd elects a leader")
    plan.append(PlanEntry(leader, "leader", "reboot", moves, len(followers) // batch))
    return events.Planned("system", tuple(plan), findings, at=at(0))


def started(hosts=HOSTS):
    return events.RunStarted(1, "run-1", "rolling-restart", "op@desk", tuple(hosts), {}, {}, RESUME, at=at(0))


def standby(host):
    change = Change(
        f"{host} is in standby",
        HOSTS,
        ("crm_standby", "--node", host, "-v", "on"),
        ("crm_attribute", "--node", host, "--name", "standby", "--delete", "--comment", "two words"),
    )
    return Outstanding(host, "pacemaker", change)


def turn(host, start, *, until=None):
    """A turn of 40 seconds, or as much of it as leads into the step `until`."""
    yield events.HostStarted(host, OLD_KERNEL, at=at(start))
    for step, seconds in STEP_SECONDS.items():
        yield events.StepStarted(host, step, at=at(start))
        if step == "drain":
            yield events.Changing(standby(host), at=at(start))
        if step == "restore":
            yield events.Undone(standby(host), at=at(start))
        if step == until:
            return
        start += seconds
    yield events.HostEnded(host, "done", kernel=NEW_KERNEL, at=at(start))


def successful(hosts=HOSTS):
    end = 40 * len(hosts)
    return [
        started(hosts),
        planned(hosts, NO_FENCING),
        *(event for n, host in enumerate(hosts) for event in turn(host, 40 * n)),
        events.ClientsSaw(ADDRESS, 1200, 15, ((at(30), at(30.3)), (at(82), at(83.2))), at=at(end)),
        events.RunEnded("done", at=at(end)),
    ]


def killed():
    return [started(), planned(), *turn("m1", 0), *turn("m2", 40, until="ready")]


def failed():
    return [
        *killed(),
        events.HostEnded("m2", "failed", "the API answers 503", at=at(100)),
        events.RunEnded("failed", "m2 did not come back", at=at(100)),
    ]


def resumed():
    later = 100 + 5 * 3600
    return [
        *failed(),
        events.RunResumed(at=at(later)),
        *turn("m2", later),
        *turn("m3", later + 40),
        events.RunEnded("done", at=at(later + 80)),
    ]


def refused():
    return [planned(HOSTS, NO_QUORUM, NO_FENCING), events.RunEnded("refused", str(NO_QUORUM), at=at(1))]


def dry():
    return [planned(), events.RunEnded("dry-run", at=at(1))]


def paused_on_own_host():
    return [
        started(),
        planned(),
        *turn("m1", 0),
        events.HostEnded("m2", "skipped", "no reboot is needed", at=at(40)),
        *turn("m3", 40, until="restart"),
        events.RunEnded("paused", "this machine is rebooting", at=at(46)),
    ]


def hostile():
    """A run with `HOSTILE` in every field that a host could influence."""
    text = HOSTILE
    finding = Finding(text, "warning", text, text, text)
    made = Outstanding(text, text, Change(text, (text,), (text,), (text,)))
    return [
        events.RunStarted(1, text, text, text, (text,), {}, {}, text),
        events.Planned("system", (PlanEntry(text, text, text, (text,)),), (finding,)),
        events.HostStarted(text, text),
        events.StepStarted(text, "drain"),
        events.Waiting(text, text, text),
        events.Noted(text, f"{text}\n{text}"),
        events.Found(Finding(text, "error", text, text, text)),
        events.Changing(made),
        events.Restarted(text, text),
        events.HostEnded(text, "failed", text, text),
        events.ClientsSaw(text, 1, 0, ()),
        events.RunEnded("failed", text),
    ]


def show(terminal, run):
    for event in run:
        terminal(event)
    terminal.summary(Progress(run).result())
