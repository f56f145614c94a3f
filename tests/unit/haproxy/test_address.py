"""The request with which a frontend is tried, from a configuration as the probe reads it."""

import pytest

from fabroll.clusters.haproxy.servers import CONFIG_PROBE

LISTEN = "listen web\nbind *:80\n"
CHECKED = f"{LISTEN}option httpchk GET /ready\n"


@pytest.fixture
def address(pool, tree):
    def of(configuration, **settings):
        path = tree.write("haproxy.cfg", f"global\nstats socket {pool.haproxy.path}\n{configuration}")
        tree.start(7, ["haproxy", "-f", str(path)])
        pool.lb.probed["haproxy"] = tree.probe(CONFIG_PROBE)
        assert "hunter2" not in pool.lb.probed["haproxy"]
        return pool.discover(**settings).address

    return of


@pytest.mark.parametrize(
    ("configuration", "expected"),
    [
        (LISTEN, "tcp://lb:80"),
        (CHECKED, "http://lb:80/ready"),
        (f"{LISTEN}option httpchk", "http://lb:80/"),
        (f"{LISTEN}option httpchk /up?key=hunter2", "http://lb:80/up"),
        (f"{LISTEN}option httpchk\nhttp-check send meth GET uri /up hdr Key hunter2", "http://lb:80/up"),
        (f"defaults\noption httpchk /up\n{LISTEN}", "http://lb:80/up"),
        (f"defaults\noption httpchk /up\n{LISTEN}option pgsql-check user hunter2", "tcp://lb:80"),
        ("frontend f\nbind :80\ndefault_backend web\nbackend web\noption httpchk /up", "http://lb:80/up"),
        (f"{CHECKED}server w1 192.0.2.1:80 check port 8008", "tcp://lb:80"),
        (f"{CHECKED}http-check connect port 8008", "tcp://lb:80"),
        (f"{CHECKED}default-server check check-ssl verify none", "https://lb:80/ready"),
        (f"{CHECKED}http-check connect ssl", "https://lb:80/ready"),
        (f"{CHECKED}server w1 192.0.2.1:80 ssl check check-ssl", "http://lb:80/ready"),
        ("listen web\nmode http\nbind :443 ssl crt /site.pem", "https://lb:443"),
        (f"{LISTEN}mode http\nbind :443 ssl crt /x\nhttp-request redirect scheme https", "https://lb:443"),
        (f"{CHECKED}mode http\nbind :443 ssl crt /x", "https://lb:443/ready"),
        (f"{CHECKED}mode http\ndefault-server check check-ssl", "http://lb:80/ready"),
        (f"{CHECKED}mode http\nmonitor-uri /ready", "http://lb:80"),
        (f"{LISTEN}mode http\nmonitor-uri /", "tcp://lb:80"),
        ("listen web\nmode http\nbind :443 ssl accept-proxy\nbind :80", "http://lb:80"),
        ("listen web\nbind :443 ssl crt /site.pem", "tcp://lb:443"),
        ("listen web\nmode http\nbind :80 accept-proxy", "tcp://lb:80"),
    ],
)
def test_the_backends_own_check(address, configuration, expected):
    assert address(configuration) == expected


@pytest.mark.parametrize(
    ("health_url", "expected"),
    [
        ("http://localhost/up?key=hunter2", "http://lb:80/up"),
        ("https://{host}:80/up", "https://lb:80/up"),
        ("http://localhost:8008/up", "tcp://lb:80"),
        ("http://localhost/up/{host}", "tcp://lb:80"),
    ],
)
def test_the_health_url_counts_only_on_the_port_that_clients_reach(address, health_url, expected):
    assert address(LISTEN, health_url=health_url) == expected
