"""Loading, planning and displaying 200 and 2,000 simulated hosts: python -m tests.benchmarks.planning"""

import io
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from fabroll.output.terminal import Terminal
from tests.simulation.world import World


def cpu_seconds(count):
    hosts = [f"web{number:04}" for number in range(1, count + 1)]
    with TemporaryDirectory() as folder:
        inventory = Path(folder, "hosts.ini")
        inventory.write_text(f"[masters]\nweb[0001:{count:04}]\n[masters:vars]\nfabroll_batch=10%\n")
        world, shown = World(folder), io.StringIO()
        world.add_hosts(hosts)
        start = time.process_time()
        with Terminal(shown) as terminal:
            result = world.roll([], inventory=inventory, mode="system", dry_run=True, listeners=[terminal])
            terminal.summary(result)
        seconds = time.process_time() - start
    assert (result.outcome, len(result.plan), hosts[-1] in shown.getvalue()) == ("dry-run", count, True)
    return seconds


if __name__ == "__main__":
    small, large = (median(cpu_seconds(count) for _ in range(5)) for count in (200, 2000))
    print(f"200 hosts: {small:.2f} s; 2,000 hosts: {large:.2f} s; {large / small:.1f} times as long")
