"""What fabroll says of the clients behind a TCP-mode HAProxy, against what a real client saw."""

import pytest

from tests.lab.common import BALANCED, W1, W2, W3, answer, roll

CONFIG = "/etc/haproxy/haproxy.cfg"


@pytest.mark.slow
@pytest.mark.dirty
@pytest.mark.cluster("web")
def test_requests_that_fail_behind_a_tcp_balancer_are_never_called_served(lab, tmp_path):
    def observe(*flags):
        """The service fails for two seconds during the run, and HAProxy goes on accepting connections."""
        outage = "touch /etc/web-broken; sleep 2; rm /etc/web-broken"
        hook = f"for host in {W1} {W2} {W3}; do ssh $host '{outage}' & done; wait"
        words = ("--peers", f"{W2},{W3}", *BALANCED, "--units", "nginx", "--after-host", hook)
        seen = lab.observe(roll([W1], *words, "--report", tmp_path / "page.html", *flags))
        (clients,) = answer(seen)["clients"]
        assert seen.failed_requests > 0
        assert "none failed" not in seen.stderr + (tmp_path / "page.html").read_text()
        return clients, seen.stderr

    def reconfigure(sed_script):
        lab.on("lb", f"sed -i '{sed_script}' {CONFIG} && systemctl restart haproxy")
        lab.wait_until_healthy()

    reconfigure("s/mode http/mode tcp/")
    clients, said = observe()
    assert (clients["measured"], clients["failed"]) == ("connections", 0)
    assert "whether requests were served was not measured" in said

    clients, _ = observe("--health-url", "http://localhost/up")
    assert (clients["address"], clients["failed"] > 0) == ("http://lb.example.com:80/up", True)

    reconfigure(r"s|balance roundrobin|&\n  option httpchk GET /ready|")
    clients, _ = observe()
    assert (clients["address"], clients["failed"] > 0) == ("http://lb.example.com:80/ready", True)
