"""Runs of fabroll on a Pacemaker cluster, each checked to leave its configuration as it was."""

from tests.lab.common import M1, answer, codes, fab

REBOOT_ALL = ("rolling-restart", "--mode=system")


def observed(lab, *arguments, hosts=None, exits=0):
    """The observation and the JSON answer."""
    before = lab.kind.configuration(lab)
    seen = lab.observe(fab(hosts or lab.masters, *arguments))
    print(seen, seen.stderr, sep="\n")
    document = answer(seen, exits)
    assert lab.kind.configuration(lab) == before
    return seen, document


def refused(lab, *arguments, hosts=None):
    """The errors of a run that wrote nothing to the CIB, not even a lock, and restarted nothing."""
    epoch = "cibadmin --query | head -1 | grep -o ' epoch=\"[0-9]*\"'"
    before = lab.on(M1, epoch)
    seen, refusal = observed(lab, *arguments, hosts=hosts, exits=2)
    assert (seen.booted, seen.replaced, lab.on(M1, epoch)) == ([], {}, before)
    return codes(refusal)


def stopped_part_way(lab, *arguments, hosts=None):
    """Such a run keeps its lock for --resume, and once that is gone nothing else may be left."""
    before = lab.kind.configuration(lab)
    seen = lab.observe(fab(hosts or lab.masters, *arguments))
    print(seen, seen.stderr, sep="\n")
    document = answer(seen, 3)
    answer(lab.run(fab(lab.masters, "unlock", "--yes")))
    assert lab.kind.configuration(lab) == before
    return seen, document
