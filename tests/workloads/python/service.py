"""A web service on the loopback interface, which computes with numpy.

service.py serve: writes its port into the file `port`, and serves for ever.
service.py ask: keeps that server busy.
service.py COUNT: serves that many requests of a client that it starts itself.
"""

import csv
import html
import io
import json
import os
import statistics
import subprocess
import sys
import threading
from urllib.parse import parse_qs
from urllib.request import ProxyHandler, build_opener
from wsgiref.simple_server import WSGIRequestHandler, make_server

import numpy


def simulate(seed):
    steps = numpy.random.default_rng(seed).normal(size=(400, 500))
    return numpy.cumsum(steps, axis=1)


def analyse(walks):
    spectrum = numpy.abs(numpy.fft.rfft(walks, axis=1)).mean(axis=0)
    return numpy.percentile(walks, [5, 50, 95], axis=0), spectrum


def tabulate(bands):
    text = io.StringIO()
    csv.writer(text).writerows(bands.T.tolist())
    return list(csv.reader(io.StringIO(text.getvalue())))


def render(rows):
    return "".join(f"<td>{html.escape(cell)}</td>" for row in rows * 4 for cell in row)


def application(environ, start_response):
    bands, spectrum = analyse(simulate(int(parse_qs(environ["QUERY_STRING"])["seed"][0])))
    spread = statistics.stdev(spectrum.tolist())
    answer = {"table": render(tabulate(bands)), "bands": bands.tolist(), "spread": spread}
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(answer, indent=1).encode()]


class QuietHandler(WSGIRequestHandler):
    def log_message(self, *_):
        pass


def serve(count):
    with make_server("127.0.0.1", 0, application, handler_class=QuietHandler) as server:
        with open("port.new", "w") as file:
            file.write(str(server.server_port))
        os.rename("port.new", "port")
        if count is None:
            server.serve_forever()
        client = subprocess.Popen([sys.executable, __file__, "ask"])
        for _ in range(count):
            server.handle_request()
        client.kill()
        client.wait()


def ask():
    with open("port") as file:
        url = f"http://127.0.0.1:{file.read()}/?seed="
    opener = build_opener(ProxyHandler({}))
    for seed in range(1 << 30):
        opener.open(f"{url}{seed}").read()


if sys.argv[1] == "ask":
    for _ in range(3):
        threading.Thread(target=ask).start()
else:
    serve(None if sys.argv[1] == "serve" else int(sys.argv[1]))
