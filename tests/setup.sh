# Sourced by tests/run and tests/demo: makes .venv and puts it on PATH. The lab installs its own tools.

apt_install() {
  echo "installing $*" >&2
  apt-get update -qq || true # One dead source fails the update, though the others may have it all.
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

can_install() { [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; }

if ! cmp -s setup.cfg .venv/installed.cfg; then
  if can_install && ! python3 -c 'import ensurepip' 2>/dev/null; then apt_install python3-venv; fi
  echo "setting up .venv" >&2
  python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check --editable '.[test,lint]'
  cp setup.cfg .venv/installed.cfg
fi
PATH=$PWD/.venv/bin:$PATH
