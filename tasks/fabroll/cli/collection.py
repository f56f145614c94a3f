"""Every task, as one Invoke collection."""

from invoke.collection import Collection

from fabroll.cli import reporting, rolling, standalone, status
from fabroll.cli.task import ClusterTask

_DEFINED = vars(rolling) | vars(standalone) | vars(reporting) | vars(status)
ns = Collection(*(it for it in _DEFINED.values() if isinstance(it, ClusterTask)))
