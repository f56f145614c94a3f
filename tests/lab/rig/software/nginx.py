"""A web server that answers every path with its host's name, or with 500 while /etc/web-broken exists."""

from ..traffic import Service

SERVICE = Service(80, uses_tls=False)

_CONFIGURATION = r"""user www-data;
pid /run/nginx.pid;
events {}
http {
  access_log off;
  server {
    listen 80;
    add_header X-Host $hostname;
    if (-f /etc/web-broken) { return 500; }
    return 200 "$hostname\n";
  }
}
"""


def install(disk):
    disk.write("/etc/nginx/nginx.conf", _CONFIGURATION)
