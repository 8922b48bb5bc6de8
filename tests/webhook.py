"""A webhook of a test's own, on loopback."""

import json
import math
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cret-token"


class Webhook:
    def __init__(self):
        self.messages = []
        self.tries = 0
        self.status = 200
        """None: it takes the request, and never answers."""
        self.longest = math.inf
        """It answers 400 to a message of more characters."""
        self.on_message = lambda message: None
        """Called before the answer."""
        self._closing = threading.Event()
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                # The second is Mattermost's name for it.
                message.setdefault("message", message.get("text"))
                status = webhook.status if len(message["message"]) <= webhook.longest else 400
                webhook.tries += 1
                if status is None:
                    webhook._closing.wait()
                    return
                if status == 200:
                    webhook.messages.append(message)
                    webhook.on_message(message)
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self.url = f"json://127.0.0.1:{self._server.server_port}/{SECRET}"

    @property
    def lines(self):
        return [line for each in self.messages for line in each["message"].splitlines()]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
