"""Tell the forms of a status apart."""

from fabroll.clusters.pacemaker.reading.source import refuse_oversized
from fabroll.clusters.pacemaker.reading.xml_document import find_xml
from fabroll.clusters.pacemaker.reading.xml_status import read_xml_status
from fabroll.clusters.pacemaker.status import Status
from fabroll.model.errors import UsageError


def read_status(text: str) -> Status:
    """Read crm_mon's XML. Raises `UsageError` for anything else."""
    refuse_oversized(len(text))
    root = find_xml(text)
    if root is None:
        raise UsageError("this is not crm_mon's XML")
    return read_xml_status(root)
