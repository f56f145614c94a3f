"""Readers of what Pacemaker's tools print. All but `read_file` are pure functions."""

from fabroll.clusters.pacemaker.reading.normalise import find_xml, lines_of, refuse_oversized
from fabroll.clusters.pacemaker.reading.simulation import simulated_start
from fabroll.clusters.pacemaker.reading.text_status import read_text_status
from fabroll.clusters.pacemaker.reading.xml_status import read_xml_status
from fabroll.clusters.pacemaker.status import Status


def read_status(text: str) -> Status:
    """Read crm_mon's XML or text, or the status that crm_simulate starts from.

    Raises `UsageError` for anything else. A status without nodes is no error, only unhealthy.
    """
    refuse_oversized(len(text))
    if (root := find_xml(text)) is not None:
        return read_xml_status(root)
    return simulated_start(text) or read_text_status(lines_of(text))
