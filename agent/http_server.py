"""The small HTTP servers that the agent's commands share."""

from __future__ import annotations

import http.server
import logging
import socket
import socketserver
import threading
from typing import Any

log = logging.getLogger(__name__)

MOST_CONNECTIONS = 32
METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Handler(http.server.BaseHTTPRequestHandler):
    timeout = 10

    def answer(self, status: int, text: str, kind: str = "text/plain; charset=utf-8") -> None:
        body = (text if text.endswith("\n") else text + "\n").encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(socketserver.ThreadingTCPServer):
    """Listens at a (host, port), or at the path of a Unix socket."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MOST_CONNECTIONS

    def __init__(self, address: Any, handler: Any) -> None:
        if isinstance(address, str):
            self.address_family = socket.AF_UNIX
        elif ":" in address[0]:
            self.address_family = socket.AF_INET6
        self._room = threading.BoundedSemaphore(MOST_CONNECTIONS)
        super().__init__(address, handler)

    @property
    def port(self) -> int:
        return int(self.socket.getsockname()[1])

    def start(self) -> None:
        # It is never shut down, so it need not wake up to look.
        threading.Thread(target=self.serve_forever, args=(3600,), name="http", daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._room.acquire()
        super().process_request(request, client_address)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._room.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("A request failed", exc_info=True)
