"""The simulated host's contract, held against a real one so that the two cannot drift apart."""

import shlex
from base64 import b64decode

import pytest

from fabroll.model.commands import Output
from fabroll.model.errors import OutcomeUnknown
from tests.simulation.test_contract import Contract, host_behind

pytestmark = pytest.mark.cluster("web")

_CAPTURE = """\
cd "$(mktemp -d)" || exit
{command} >out 2>err
echo "$?:$(base64 -w0 out):$(base64 -w0 err):end"
rm -r "$PWD"
"""


class LabShell:
    def __init__(self, lab, name):
        self._lab, self._name = lab, name

    def run(self, command, *, timeout, root=True, manner="alone", stdin=None):
        assert stdin is None
        said = self._lab.on(self._name, _CAPTURE.format(command=shlex.join(command)), check=False)
        if not said.endswith(":end"):
            raise OutcomeUnknown(self._name, "it is down")
        status, stdout, stderr, _ = said.split(":")
        return Output(int(status), b64decode(stdout).decode(), b64decode(stderr).decode())


class TestLabHost(Contract):
    unit = "nginx"

    @pytest.fixture
    def host(self, lab):
        return host_behind(LabShell(lab, "w1"), "w1")
