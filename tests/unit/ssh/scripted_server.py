"""An SSH server in Python, for what a real sshd does only with real accounts, or when it is dying."""

import socket
import threading
from contextlib import suppress

import paramiko


class ScriptedServer(paramiko.ServerInterface):
    """Logs people in by password, and then runs nothing: it stalls, or says `farewell` and exits."""

    def __init__(self, host_key, *, methods="password", stalls_at=None, farewell=(1, "logged in")):
        self.host_key = host_key
        self.password = "right"
        self.passwords_tried = []
        self.commands = []
        self._methods = methods
        self._stalls_at = stalls_at
        self._farewell = farewell
        self._closed = threading.Event()
        self._transports = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._closed.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.hang_up()

    def hang_up(self):
        for transport in self._transports:
            transport.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                transport = paramiko.Transport(connection)
                self._transports.append(transport)
                transport.add_server_key(paramiko.PKey.from_path(self.host_key.path))
                transport.start_server(threading.Event(), self)

    def _reach(self, phase):
        if phase == self._stalls_at:
            self._closed.wait()

    def get_allowed_auths(self, username):
        self._reach("login")
        return self._methods

    def check_auth_password(self, username, password):
        self.passwords_tried.append(password)
        return paramiko.AUTH_SUCCESSFUL if password == self.password else paramiko.AUTH_FAILED

    def check_auth_interactive(self, username, submethods):
        return paramiko.InteractiveQuery("", "", ("Password: ", False))

    def check_auth_interactive_response(self, responses):
        return self.check_auth_password(None, responses[0])

    def check_channel_request(self, kind, chanid):
        self._reach("session")
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        self.commands.append(command)
        self._reach("exec")
        status, words = self._farewell
        with suppress(OSError, EOFError):
            channel.sendall_stderr(words.encode())
            channel.send_exit_status(status)
            channel.shutdown_write()
        return True
