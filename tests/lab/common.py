"""What the lab tests of whole rolls share."""

import json
import re
import threading

from tests.lab.rig.machine import CHECKOUT

M1, M2, M3 = MASTERS = [f"m{number}.example.com" for number in (1, 2, 3)]
W1, W2, W3 = WEB = [f"w{number}.example.com" for number in (1, 2, 3)]
BALANCED = ("--load-balancer", "lb.example.com")
ALL_UP = {"w1": "UP", "w2": "UP", "w3": "UP"}
NATIVE_INVENTORY = """\
[OSEv3:children]
masters
etcd
lb
[OSEv3:vars]
ansible_user=root
deployment_type=origin
openshift_master_cluster_hostname=api.example.com
[masters]
m[1:3].example.com
[etcd]
m[1:3].example.com
[lb]
lb.example.com
"""
_PATIENCE = 90


def examples(heading, page="recipes.md"):
    """The code blocks under a heading of the docs."""
    section = (CHECKOUT / "docs" / page).read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


def fab(hosts, task, *flags):
    return ["fab", "-H", ",".join(hosts), task, "--json", *flags]


def roll(hosts, *flags):
    return fab(hosts, "rolling-restart", *flags)


def answer(run, status=0):
    """The JSON of a finished command, which has to have ended so and without a traceback."""
    assert (run.returncode, "Traceback" in run.stderr) == (status, False), run.stderr
    return json.loads(run.stdout)


def codes(document, severity="error"):
    return {(it["code"], it["host"]) for it in document["findings"] if it["severity"] == severity}


def traces(lab):
    """Whatever of fabroll's is on any host that is on."""
    look = """
        ls -d /var/lib/fabroll* /run/fabroll*
        systemctl list-units --all --plain --no-legend 'fabroll*'
        cibadmin --query | grep fabroll"""
    return {
        host: found for host in lab.hosts if lab.is_on(host) and (found := lab.on(host, look, check=False))
    }


def read_until(process, text):
    """Follow a run's progress up to the first line that has `text` in it."""
    seen, watchdog = [], threading.Timer(_PATIENCE, process.kill)
    watchdog.start()
    try:
        for line in process.stderr:
            if text in line:
                return
            seen.append(line)
    finally:
        watchdog.cancel()
    raise AssertionError(f"the run ended without saying {text!r}:\n{''.join(seen)}")


def finished(process):
    process.stdout, process.stderr = process.communicate(timeout=_PATIENCE)
    return process
