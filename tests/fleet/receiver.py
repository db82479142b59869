"""Takes pushed profiles on loopback, by the documented rules of Pyroscope and of OTLP.

usage: receiver.py DIR [--port N] [--header 'Name: value'] [FAULT...]

Its address goes into DIR/url. Each request adds a line of JSON to DIR/log, and each pprof profile
that is accepted a file. The requests meet the faults in turn, and those after them are accepted:

  a status   answers with that, and with Retry-After: 1 for 429
  hang       never answers
  cut        closes the connection before the body has been read
  lost       accepts the profile, and closes the connection without an answer
"""

import argparse
import gzip
import json
import re
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2 as otlp

MAX_BYTES, MAX_SAMPLES, MAX_LABELS, MAX_AGE_SECONDS = 4 << 20, 16_000, 30, 3600

# Pyroscope's push.v1, and as much of pprof's profile as the rules are about. * repeats a field.
SCHEMA = {
    "PushRequest": "1 series *Series",
    "Series": "1 labels *LabelPair, 2 samples *RawSample",
    "LabelPair": "1 name string, 2 value string",
    "RawSample": "1 raw_profile bytes, 2 id string",
    "Profile": "1 sample_type *ValueType, 2 sample *Sample, 6 strings *string, 9 time_nanos int64,"
    " 10 duration_nanos int64",
    "ValueType": "1 type int64, 2 unit int64",
    "Sample": "2 value *int64",
}


def message_classes():
    file, kinds = descriptor_pb2.FileDescriptorProto(), descriptor_pb2.FieldDescriptorProto
    file.name, file.syntax = "push.proto", "proto3"
    for name, fields in SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, field_name, kind in map(str.split, fields.split(",")):
            field = message.field.add(name=field_name, number=int(number))
            field.label = kinds.LABEL_REPEATED if kind[0] == "*" else kinds.LABEL_OPTIONAL
            if (kind := kind.lstrip("*")) in SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    types = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {
        name: message_factory.GetMessageClass(it)
        for name, it in types.message_types_by_name.items()
    }


MESSAGES = message_classes()


def check_limits(size, samples, labels, start_ns):
    assert size <= MAX_BYTES, "the profile is too large"
    assert samples <= MAX_SAMPLES, "the profile has too many samples"
    assert len(labels) <= MAX_LABELS, "too many labels"
    assert -600 < time.time() - start_ns / 1e9 < MAX_AGE_SECONDS, "the time is out of range"


def from_pyroscope(body, headers):
    assert headers["Content-Type"] == "application/proto", "wrong content type"
    for series in MESSAGES["PushRequest"].FromString(body).series:
        labels = {it.name: it.value for it in series.labels}
        assert len(labels) == len(series.labels), "a label is repeated"
        assert labels.get("__name__") and labels.get("service_name"), "a label is missing"
        assert all(re.fullmatch(r"[a-zA-Z_][\w.]*", it) for it in labels), "a wrong label name"
        for sample in series.samples:
            plain = gzip.decompress(sample.raw_profile)
            profile = MESSAGES["Profile"].FromString(plain)
            check_limits(len(plain), len(profile.sample), labels, profile.time_nanos)
            text = profile.strings
            types = [f"{text[it.type]}/{text[it.unit]}" for it in profile.sample_type]
            assert "-" not in "".join(types), "a sample type has a dash"
            yield {
                "id": uuid.UUID(sample.id).hex,
                "labels": labels,
                "types": types,
                "start": profile.time_nanos,
                "duration": profile.duration_nanos,
                "values": [
                    sum(it) for it in zip(*(it.value for it in profile.sample), strict=True)
                ],
                "pprof": sample.raw_profile,
            }


def check_fields_are_known(message):
    assert not UnknownFieldSet(message), f"{message.DESCRIPTOR.name} has unknown fields"
    for field, value in message.ListFields():
        for part in (value if field.is_repeated else [value]) if field.message_type else []:
            check_fields_are_known(part)


def from_otlp(body, headers):
    assert headers["Content-Type"] == "application/x-protobuf", "wrong content type"
    plain = gzip.decompress(body) if headers["Content-Encoding"] == "gzip" else body
    request = otlp.ExportProfilesServiceRequest.FromString(plain)
    check_fields_are_known(request)
    tables = request.dictionary
    for field in tables.DESCRIPTOR.fields:
        table = getattr(tables, field.name)
        assert table and table[0] == type(table[0])(), f"{field.name} starts with no zero value"
    text = tables.string_table

    def names(sample):
        for index in tables.stack_table[sample.stack_index].location_indices:
            for line in tables.location_table[index].lines:
                yield text[tables.function_table[line.function_index].name_strindex]

    for resource in request.resource_profiles:
        labels = {it.key: it.value.string_value for it in resource.resource.attributes}
        assert labels.get("service.name"), "service.name is missing"
        for profile in (it for scope in resource.scope_profiles for it in scope.profiles):
            check_limits(len(plain), len(profile.samples), labels, profile.time_unix_nano)
            assert all(len(it.values) == 1 for it in profile.samples), "a sample has several values"
            assert len(profile.profile_id) == 16, "a wrong id"
            types = (profile.sample_type, profile.period_type)
            yield {
                "id": profile.profile_id.hex(),
                "labels": labels,
                "types": [f"{text[it.type_strindex]}/{text[it.unit_strindex]}" for it in types],
                "start": profile.time_unix_nano,
                "duration": profile.duration_nano,
                "period": profile.period,
                "values": [sum(it.values[0] for it in profile.samples)],
                "stacks": [[";".join(names(it)), it.values[0]] for it in profile.samples],
            }


PATHS = {"/push.v1.PusherService/Push": from_pyroscope, "/v1development/profiles": from_otlp}
LOCK = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        with LOCK:
            fault = options.faults.pop(0) if options.faults else ""
        entry = {"fault": fault, "time": time.time(), "profiles": []}
        status, explanation = int(fault) if fault.isdigit() else 200, ""
        body = b"" if fault == "cut" else self.rfile.read(int(self.headers["Content-Length"]))
        name, _, value = options.header.partition(": ")
        if self.path not in PATHS:
            status = 404
        elif name and self.headers[name] != value:
            status, explanation = 401, f"{self.headers[name]} is not known"
        elif fault in ("", "lost"):
            try:
                entry["profiles"] = list(PATHS[self.path](body, self.headers))
            except Exception as error:  # noqa: BLE001 (whatever cannot be decoded is refused)
                status, explanation = 400, repr(error)
        self.keep(entry | {"status": status, "explanation": explanation})
        if fault == "hang":
            self.rfile.read(1)  # until the client gives up
        if fault in ("hang", "cut", "lost"):
            self.close_connection = True
        else:
            self.answer(status, explanation.encode())

    def keep(self, entry):
        for profile in entry["profiles"]:
            if pprof := profile.pop("pprof", None):
                name = f"{profile['labels']['__name__']}.{profile['id']}.pb.gz"
                (options.directory / name).write_bytes(pprof)
        with LOCK, (options.directory / "log").open("a") as log:
            log.write(json.dumps(entry) + "\n")

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if body else self.headers["Content-Type"])
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("directory", type=Path)
parser.add_argument("faults", nargs="*")
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--header", default="")
options = parser.parse_intermixed_args()
options.directory.mkdir(exist_ok=True)
(options.directory / "log").touch()
server = ThreadingHTTPServer(("127.0.0.1", options.port), Handler)
(options.directory / "url.new").write_text(f"http://127.0.0.1:{server.server_port}")
(options.directory / "url.new").rename(options.directory / "url")
server.serve_forever()
