"""One OpenShift master."""

from ..addresses import address_of
from ..software import openshift
from .kind import Kind


class Single(Kind):
    masters = ("m1",)
    cluster_address = address_of("m1")

    def install(self, disks):
        openshift.install(disks["m1"])
        disks["m1"].enable("origin-master")
