"""One host with other login shells than bash."""

from .single import Single


class Logins(Single):
    extra_packages = ("fish", "tcsh", "zsh", "login")  # The last has nologin.
