"""A TCP proxy on loopback that can drop its connections, and send new ones to another port as a DNS change does."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, port, target_port):
        self.target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", port))
        self._open_sockets = set()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    upstream = socket.create_connection(("127.0.0.1", self.target_port))
                except OSError:
                    client.close()
                    continue
                for source, sink in (client, upstream), (upstream, client):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._open_sockets.add(source)
                    threading.Thread(target=self._relay_data, args=(source, sink), daemon=True).start()

    def _relay_data(self, source, sink):
        with suppress(OSError), source:
            while data := source.recv(1 << 18):
                sink.sendall(data)
        self._open_sockets.discard(source)
        _shut_down_socket(sink)

    def drop_connections(self):
        for connection in list(self._open_sockets):
            _shut_down_socket(connection)

    def close(self):
        _shut_down_socket(self._listener)
        self._listener.close()
        self.drop_connections()


def _shut_down_socket(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
