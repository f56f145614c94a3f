"""What `tests/demo` runs: a real rolling reboot of the lab, or a simulated one where no lab can run."""

import os
import sys

from fabroll.output.terminal import Terminal
from tests.lab.rig import LabError, running_lab, why_unavailable
from tests.simulation.demo import simulated_roll


def on_the_lab():
    print(
        "Booting three Pacemaker nodes. The first time, building their image takes a few minutes.", flush=True
    )
    with running_lab("pacemaker") as lab:
        command = ["fab", "-H", ",".join(lab.masters), "rolling-restart", "--mode", "system", "--yes"]
        before = lab.kind.configuration(lab)
        print(f"\n$ {' '.join(command)}\n", flush=True)
        with lab.watch() as seen:
            status = lab.popen(command, stdout=None, stderr=None).wait()
        unchanged = lab.kind.configuration(lab) == before
    print(f"""
What an observer outside fabroll saw:
  Rebooted, in order:      {", ".join(seen.booted) or "none"}
  Most hosts down at once: {seen.most_powered_down}
  Failovers:               {seen.failovers}
  Failed requests:         {seen.failed_requests} of {seen.requests} ({seen.outage_seconds:.1f} s)
  Cluster configuration:   {"as it was" if unchanged else "CHANGED"}""")
    return status


def in_memory(reason, pace):
    print(
        f"No real hosts here: {reason}.\nSIMULATED: the real roll, against a cluster in memory.\n", flush=True
    )
    with Terminal(sys.stdout) as terminal:
        result = simulated_roll([terminal], pace=pace)
        terminal.summary(result)
    print("\nThat was SIMULATED. Nothing was rebooted, and the times mean nothing.")
    return result.exit_status


def main():
    if (reason := why_unavailable()) is None:
        return on_the_lab()
    if os.environ.get("CI") == "true":
        raise LabError(reason)
    return in_memory(reason, pace=0.3 if sys.stdout.isatty() else 0)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LabError as error:
        sys.exit(f"lab: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
