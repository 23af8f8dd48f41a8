"""Real Prometheus 2, Prometheus 3 and VictoriaMetrics, on loopback.

with Prometheus(tmp_path, history=openmetrics_text) as server:
    server.write([({"__name__": "up", "job": "a"}, [(unix_seconds, 1.0)])])
    server.query("up", at=unix_seconds)
"""

import json
import signal
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import cramjam
import requests
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from tests.rigs import debian
from tests.rigs.processes import Server, free_port, unavailable, wait_until

KINDS = ("prometheus2", "prometheus3", "victoriametrics")


def program(kind="prometheus2"):
    if kind == "victoriametrics":
        return debian.unpack(kind, ["victoria-metrics"]) / "usr/bin/victoria-metrics"
    if kind == "prometheus2":
        return debian.unpack(kind, ["prometheus"]) / "usr/bin/prometheus"
    # Only Debian's testing suite has version 3, and that may come to need a newer C library.
    path = debian.unpack(kind, ["prometheus"], "forky", optional=True) / "usr/bin/prometheus"
    if subprocess.run([path, "--version"], capture_output=True).returncode:
        unavailable("Debian's Prometheus 3 does not run on this system.", optional=True)
    return path


def promtool():
    return program().with_name("promtool")


def static_job(name, *targets, interval="1s", labels=None, **options):
    """A scrape job for `host:port` targets."""
    group = {"targets": list(targets), "labels": labels or {}}
    return {"job_name": name, "scrape_interval": interval, "static_configs": [group], **options}


class Prometheus(Server):
    """A server of one `kind`, with remote write on.

    `history` is OpenMetrics text with timestamps in seconds. `basic_auth` is (user, password).
    `web_config` is Prometheus's own, and `config` and `flags` are added to ours.
    """

    def __init__(
        self,
        folder,
        kind="prometheus2",
        *,
        scrape=(),
        history="",
        basic_auth=None,
        out_of_order=True,
        retention="20y",
        config=None,
        web_config=None,
        flags=(),
    ):
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix=f"{kind}-", dir=folder))
        self.kind, self.port = kind, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.session = requests.Session()
        self.session.trust_env, self.session.auth = False, basic_auth
        self._history = history
        self._config = dict(config or {})
        if kind == "victoriametrics":
            own = self._victoria_flags(retention, basic_auth)
        else:
            own = self._prometheus_flags(retention, basic_auth, dict(web_config or {}))
            if out_of_order:
                self._config.setdefault("storage", {"tsdb": {"out_of_order_time_window": "20y"}})
        self._write_config(scrape)
        command = [program(kind), *own, *flags]
        super().__init__(kind, command, self.folder / "log", cwd=self.folder, ready=self._answers)

    def _prometheus_flags(self, retention, basic_auth, web_config):
        if basic_auth:
            import bcrypt

            hashed = bcrypt.hashpw(basic_auth[1].encode(), bcrypt.gensalt(4)).decode()
            web_config["basic_auth_users"] = {basic_auth[0]: hashed}
        (self.folder / "web.yml").write_text(json.dumps(web_config))
        return [
            "--config.file=config.yml",
            "--web.config.file=web.yml",
            "--storage.tsdb.path=data",
            f"--storage.tsdb.retention.time={retention}",
            f"--web.listen-address=127.0.0.1:{self.port}",
            "--web.enable-remote-write-receiver",
            "--web.enable-admin-api",
        ]

    def _victoria_flags(self, retention, basic_auth):
        flags = [
            "-promscrape.config=config.yml",
            "-storageDataPath=data",
            f"-retentionPeriod={retention}",
            f"-httpListenAddr=127.0.0.1:{self.port}",
            "-memory.allowedBytes=256MB",
            "-search.latencyOffset=0s",
            "-search.disableCache",
        ]
        if basic_auth:
            flags += [f"-httpAuth.username={basic_auth[0]}", f"-httpAuth.password={basic_auth[1]}"]
        return flags

    def _write_config(self, scrape):
        config = self._config | {"scrape_configs": list(scrape)}
        (self.folder / "config.yml").write_text(json.dumps(config))

    def _answers(self):
        path = "/health" if self.kind == "victoriametrics" else "/-/ready"
        try:
            return self.session.get(self.url + path, timeout=5).ok
        except requests.RequestException:
            return False

    def start(self):
        history, self._history = self._history, ""
        if history and self.kind != "victoriametrics":
            self._make_blocks(history)
        super().start()
        if history and self.kind == "victoriametrics":
            self.write(parse_openmetrics(history))
        return self

    def _make_blocks(self, history):
        (self.folder / "history.om").write_text(_ended(history))
        command = [promtool(), "tsdb", "create-blocks-from", "openmetrics", "--quiet"]
        command += ["--max-block-duration=8760h", "history.om", "data"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def scrape(self, jobs):
        """Replace the scrape jobs. Prometheus takes about five seconds to start on new ones."""
        self._write_config(jobs)
        self.send(signal.SIGHUP)

    def write(self, series):
        """Remote-write `(labels, [(seconds, value), ...])` pairs, and make them readable."""
        series = list(series)
        for first in range(0, len(series), 500):
            reply = self.session.post(
                f"{self.url}/api/v1/write",
                data=encode_write_request(series[first : first + 500]),
                headers={"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"},
                timeout=120,
            )
            assert reply.ok, reply.text
        if self.kind == "victoriametrics":
            self._flush()

    def _flush(self):
        """VictoriaMetrics indexes in the background: wait until a last marker can be found."""
        marker, now = {"__name__": "rig_flushed", "n": str(time.time_ns())}, int(time.time()) - 60
        body = encode_write_request([(marker, [(now, 1)])])
        self.session.post(f"{self.url}/api/v1/write", data=body, timeout=60).raise_for_status()

        def flushed():
            self.session.get(f"{self.url}/internal/force_flush", timeout=60)
            return self.query(f'rig_flushed{{n="{marker["n"]}"}}', at=now)

        wait_until(flushed, "VictoriaMetrics to index")

    def get(self, path, **parameters):
        """The `data` of a reply from `/api/v1/<path>`."""
        reply = self.session.get(f"{self.url}/api/v1/{path}", params=parameters, timeout=60)
        assert reply.ok, reply.text
        return reply.json()["data"]

    def query(self, expression, at=None):
        return self.get("query", query=expression, time=at)["result"]

    def wait_for(self, expression, seconds=120):
        return wait_until(lambda: self.query(expression), expression, seconds, every=0.25)


def _ended(text):
    body = text.strip().removesuffix("# EOF").rstrip()
    return f"{body}\n# EOF\n"


def parse_openmetrics(text):
    """Timestamped OpenMetrics samples, in any order, as `write` takes them."""
    series = {}
    for line in text.splitlines():
        if line.strip() and not line.startswith("#"):
            name, value, seconds = line.rsplit(None, 2)
            series.setdefault(name, []).append((float(seconds), float(value)))
    for name, samples in series.items():
        (family,) = text_string_to_metric_families(_ended(f"{name} 0"))
        yield {"__name__": family.samples[0].name, **family.samples[0].labels}, sorted(samples)


def encode_write_request(series):
    body = bytearray()
    for labels, samples in series:
        parts = [
            _field(1, _field(1, name.encode()) + _field(2, str(value).encode()))
            for name, value in sorted(labels.items())
        ]
        parts += [
            _field(2, b"\x09" + struct.pack("<d", value) + b"\x10" + _varint(round(seconds * 1000)))
            for seconds, value in samples
        ]
        body += _field(1, b"".join(parts))
    return bytes(cramjam.snappy.compress_raw(body))


def _field(number, payload):
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _varint(number):
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
