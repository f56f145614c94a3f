"""Four clusters at the same time, against the slowest of them alone: python -m tests.benchmarks.parallel"""

import argparse
import sys
import time
from itertools import product
from statistics import median

from tests.benchmarks.databases import with_each
from tests.benchmarks.masters import PEERS, compile_as_installed
from tests.lab.rig import running_lab

_FLAGS = ("--mode", "system", "--load-balancer", "lb.example.com", "--health-url", "http://localhost/")


def command(tool, pools):
    if tool == "floor":
        lists = (",".join(host.partition(".")[0] for host in pool) for pool in pools)
        return [str(PEERS / "floor"), "pools", *lists]
    hosts = ",".join(host for pool in pools for host in pool)
    return ["fabroll", "-H", hosts, "rolling-restart", *_FLAGS, "--parallel", str(len(pools))]


def run_once(lab, tool, pools):
    before = {host: lab.boot_id(host) for pool in pools for host in pool}
    start = time.monotonic()
    run = lab.run(command(tool, pools))
    seconds = time.monotonic() - start
    if run.returncode or any(lab.boot_id(host) == boot_id for host, boot_id in before.items()):
        raise SystemExit(f"{tool} did not do the job:\n{run.stdout}{run.stderr}")
    print(f"{run.stdout}{tool}, {len(before)} hosts: {seconds:.1f} s", file=sys.stderr)
    lab.wait_until_healthy()
    return seconds


def measure(lab, tool, runs, clusters):
    """The times of the slowest cluster alone, and those of all together."""
    pools = list(lab.kind.pools.values())
    alone, together = [[] for _ in pools[:clusters]], []
    for _ in range(runs):
        for pool, times in zip(pools, alone, strict=False):
            times.append(run_once(lab, tool, [pool]))
        together.append(run_once(lab, tool, pools))
    return max(alone, key=median), together


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--alone", type=int, default=4, help="how many of the clusters to time alone")
    parser.add_argument("--firmware", type=float, nargs="+", default=[2, 15], help="seconds spent off")
    chosen = parser.parse_args()
    compile_as_installed()
    print("| Firmware | Tool | The slowest cluster alone | All four together | Ratio |")
    print("| --- | --- | --- | --- | --- |", flush=True)
    with running_lab("pools") as lab:
        for firmware, tool in product(chosen.firmware, ("floor", "fabroll")):
            with lab.slow_boots(firmware):
                alone, together = measure(lab, tool, chosen.runs, chosen.alone)
            times, ratio = f"{with_each(alone)} | {with_each(together)}", median(together) / median(alone)
            print(f"| {firmware:g} s | {tool} | {times} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
