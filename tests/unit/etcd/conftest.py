import pytest

from fabroll.clusters.etcd import Etcd
from tests.unit.dead_hosts import with_dead
from tests.unit.etcd.fake_etcd import FakeCluster, FakeMember, Network
from tests.unit.stand_ins import Machine, Turn, survey_of

_OPTIONS = """
 --advertise-client-urls=https://{address}:2379
 --initial-advertise-peer-urls=https://{address}:2380
 --initial-cluster={peers}
 --trusted-ca-file=/pki/ca.crt
 --peer-cert-file=/pki/peer.crt
 --peer-key-file=/pki/peer.key
 --cert-file=/pki/server.crt
 --key-file=/pki/server.key
"""


class Site:
    """m1 to m3 in one cluster that m3 leads. Change any of it, then `discover`."""

    def __init__(self):
        self.network, self.hosts = Network([]), {}
        self.etcd = self.add_cluster(0xC1, [1, 2, 3])
        self.m1, self.m2, self.m3 = self.etcd.members

    def add_cluster(self, id, numbers):
        cluster = FakeCluster(id, [], leader=2**63 + numbers[-1])
        for number in numbers:
            self.add_member(cluster, number, first_peers=numbers)
        self.network.clusters.append(cluster)
        return cluster

    def add_member(self, cluster, number, *, first_peers=(), **traits):
        member = FakeMember(2**63 + number, f"m{number}", f"192.0.2.{number}", **traits)
        cluster.members.append(member)
        peers = ",".join(f"m{peer}=https://192.0.2.{peer}:2380" for peer in first_peers)
        options = _OPTIONS.format(address=member.address, peers=peers)
        arguments = "".join(f"argument {word}\n" for word in ("etcd", *options.split()))
        running = f"==process== 7\ncgroup 0::/system.slice/etcd.service\n{arguments}"
        probed = {"etcd": f"{running}enabled etcd{options}"}
        self.hosts[member.name] = Machine(member.name, (member.address,), self.network.answer, probed)
        return member

    def discover_all(self, *targets, peers=(), dead=(), **settings):
        targets, peers = ([self.hosts[name] for name in names] for names in (targets or self.hosts, peers))
        self.survey = with_dead(survey_of(targets, peers=peers, **{"mode": "system", **settings}), *dead)
        return list(Etcd.discover(self.survey, []))

    def discover(self, *targets, **options):
        (cluster,) = self.discover_all(*targets, **options)
        return cluster

    def turn(self, host, **others):
        return Turn(self.survey, host, **others)


@pytest.fixture
def site():
    return Site()
