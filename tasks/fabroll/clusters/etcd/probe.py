"""The survey's question about etcd. `layouts` reads the answer."""

_KEYS = (
    "advertise-client-urls|initial-advertise-peer-urls|initial-cluster|config-file|proxy"
    "|(peer-)?(cert-file|key-file|trusted-ca-file|ca-file)"
)
_VARIABLES = f"ETCD_({_KEYS.upper().replace('-', '_')})|ETCDCTL_(CERT|KEY)(_FILE)?"

# Other options can hold passwords, so they stay on the host. In a configuration file they are blanked.
# A process in another network namespace is some container's own etcd, and not the host's.
ETCD_PROBE = rf"""
options() {{
  said=$(grep -v '^[[:space:]]*#' | tr -d "\"'" | tr '\n\\' '  ' | grep -oE -e \
    ' (--?({_KEYS})(=| +)|(Environment=)?({_VARIABLES})=)[^ -][^ ]*')
  printf '%s\n' "$said"
  file=$(printf '%s\n' "$said" | sed -nE 's/.*(config-file|CONFIG_FILE)[= ]+//p' | tail -n 1)
  [ -n "$file" ] || return
  case $file in /*) ;; *) file=$2/$file ;; esac
  echo config
  {{ awk 1 "$1$file" || awk 1 "$file"; }} |
    sed -E '/^ *#/d; s/((token|password)"? *: *)("[^"]*"|[^"]*$)/\1""/g; s/^/|/'
}}
for comm in $(grep -lx etcd /proc/[0-9]*/comm); do
  process=${{comm%/comm}}
  [ "$process/ns/net" -ef /proc/self/ns/net ] || continue
  case $(tr '\0' '\n' <"$process/cmdline" | sed -n 2p) in gateway | grpc-proxy) continue ;; esac
  echo "running $(grep -E '^0::|name=systemd' "$process/cgroup" | tail -n 1)"
  {{ echo; cat "$process/environ" "$process/cmdline" | tr '\0' '\n'; }} |
    options "$process/root" "$(readlink "$process/cwd")"
done
for unit in etcd etcd_container etcd-events; do
  set -- /etc/systemd/system/*.wants/$unit.service
  [ -L "$1" ] && systemctl is-enabled --quiet $unit.service || continue
  text=$(systemctl cat $unit.service)
  case $text in *' grpc-proxy '* | *' gateway start'*) continue ;; esac
  files=$(printf '%s\n' "$text" | sed -n "s/%p/$unit/; s/^EnvironmentFile=-\{{0,1\}}//p")
  echo "enabled $unit"
  {{ echo; printf '%s\n' "$text"; awk 1 $(ls $files /dev/null); }} | options "" /
done
if [ -f /etc/kubernetes/manifests/etcd.yaml ]; then
  echo pod; {{ echo; cat /etc/kubernetes/manifests/etcd.yaml; }} | options "" /
fi
if [ -f /etc/origin/node/pods/etcd.yaml ]; then
  echo pod; {{ echo; cat /etc/etcd/etcd.conf; }} | options "" /
fi"""
