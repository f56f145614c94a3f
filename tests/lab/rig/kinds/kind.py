"""What the lab asks of every kind of cluster."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ..software import openshift


@dataclass(frozen=True)
class Kind(ABC):
    suite: str

    masters = ("m1", "m2", "m3")
    other_hosts = ()
    extra_packages = ()
    service = openshift.SERVICE

    @property
    @abstractmethod
    def cluster_address(self):
        """Where clients go."""

    @abstractmethod
    def install(self, disks):
        """Configure the disks, given by short name, before their first boot."""

    def form(self, lab):  # noqa: B027
        """Do what is left once the hosts have booted. Most clusters form by themselves."""

    def is_healthy(self, lab):
        return lab.ready_masters() == lab.masters and lab.answering()
