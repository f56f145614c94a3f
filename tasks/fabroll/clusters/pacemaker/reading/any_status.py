"""Tell the forms of a status apart."""

from fabroll.clusters.pacemaker.reading.paste import lines_of
from fabroll.clusters.pacemaker.reading.simulation_text import is_simulation, split_simulation
from fabroll.clusters.pacemaker.reading.source import refuse_oversized
from fabroll.clusters.pacemaker.reading.text_status import read_text_status
from fabroll.clusters.pacemaker.reading.xml_document import find_xml
from fabroll.clusters.pacemaker.reading.xml_status import read_xml_status
from fabroll.clusters.pacemaker.status import Status


def read_status(text: str) -> Status:
    """Read crm_mon's XML or text, or the status that crm_simulate starts from.

    Raises `UsageError` for anything else. A status without nodes is no error, only unhealthy.
    """
    refuse_oversized(len(text))
    root = find_xml(text)
    if root is not None:
        return read_xml_status(root)
    if is_simulation(text):
        return split_simulation(text).before()
    return read_text_status(lines_of(text))
