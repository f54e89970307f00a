"""Real servers on loopback: Mosquitto, a webhook, and Hedgerow's own page."""

import getpass
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from gateway.support import eventually, write
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

MOSQUITTO = shutil.which("mosquitto", path=os.environ["PATH"] + ":/usr/sbin")
needs_broker = pytest.mark.skipif(not MOSQUITTO, reason="mosquitto is not installed")


def is_listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


@contextmanager
def broker(folder, port, settings="allow_anonymous true"):
    """Keeps subscriptions on disk, so a subscriber misses nothing across a restart."""
    base = f"user {getpass.getuser()}\npersistence true\npersistence_location {folder}/\n"
    config = write(folder / "broker.conf", f"{base}listener {port} 127.0.0.1\n{settings}\n")
    with subprocess.Popen([MOSQUITTO, "-c", config], stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: is_listening(port))
            yield process
        finally:
            process.terminate()


@contextmanager
def subscriber(port, clean=False):
    client, messages, ready = Client(CallbackAPIVersion.VERSION2, "test", clean), [], []
    client.on_message = lambda _client, _data, message: messages.append(message)
    client.on_subscribe = lambda *_: ready.append(True)
    client.connect("127.0.0.1", port)
    client.subscribe("#", qos=1)
    client.loop_start()
    try:
        eventually(lambda: ready)
        yield messages
    finally:
        client.disconnect()
        client.loop_stop()


@contextmanager
def webhook():
    """Its `url` is for Apprise. It keeps the `messages` that it takes, and answers with `code`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message, code = (
                json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
                server.code,
            )
            (server.messages if code == 200 else server.refused).append(message)
            self.send_response(code)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.refused, server.code = [], [], 200
        server.url = f"json://farm:s3cret@127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def page_server(*arguments, **more):
    """`serve` or the demo in a process of its own, with its `url` and what it has `said`."""
    command = [sys.executable, "-m", "hedgerow", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **more) as process:
        try:
            process.said = ""
            while not (found := re.search(r"The page is at (\S+)/", process.said)):
                line = process.stderr.readline()
                assert line, process.said
                process.said += line
            process.url = found[1]
            yield process
        finally:
            process.terminate()


def form_fields(page):
    """The hidden fields of a page's forms."""
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page))
