"""The Prometheus HTTP API, with a deadline on every call and errors that name their cause."""

import hashlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests
import urllib3

from agent.connections import retry_after_seconds
from common import cache
from monitoring import conf
from monitoring.frames.samples import Labels, Samples
from monitoring.prometheus import priority, refusals, splitting
from monitoring.prometheus.casing import in_usual_case
from monitoring.prometheus.connection import Connection, CredentialsError, Quirks, connect
from monitoring.prometheus.decoding import RawSeries, parse_samples
from monitoring.prometheus.link import Link
from monitoring.prometheus.refusals import PrometheusError, QueryTooLargeError
from monitoring.promql import Selector
from tasks.models import Cluster

__all__ = ["MAX_POINTS", "Prometheus", "PrometheusError", "QueryTooLargeError", "cluster_key"]

Data = TypeVar("Data")

CONNECT_SECONDS = 3
MAX_POINTS = 11_000
MAX_REPLY_BYTES = 512 * 2**20
BACKGROUND_PATIENCE = 4
# VictoriaMetrics' default.
MAX_QUERY_BYTES = 16 * 1024
# Without these it hides the newest 30 s and shifts timestamps. Google's service refuses them.
_VICTORIA_FIELDS = {"nocache": 1, "latency_offset": "1ms"}


class _Envelope(msgspec.Struct, Generic[Data]):
    status: str
    data: Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = msgspec.field(default=False, name="isPartial")  # VictoriaMetrics' way.


class _Result(msgspec.Struct):
    result: list[RawSeries] | None = None


_links: dict[int, tuple[str, Link]] = {}


def cluster_key(cluster: Cluster) -> str:
    """Identify a cluster and its settings, so that a change of either empties its caches."""
    settings = [
        cluster.pk,
        cluster.created_at,
        cluster.prometheus_url,
        cluster.prometheus_options,
        cluster.prometheus_secrets,
        cluster.dialect,
    ]
    return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()[:20]


class Prometheus:
    """One caller's view of a cluster's Prometheus. `warnings` tell of partial answers.

    Where a query is given with the selector that it is `of`, and the store refuses so many series,
    it is asked for some of them at a time. The answers are put side by side.
    """

    def __init__(self, cluster: Cluster, *, background: bool = False) -> None:
        self.cluster = cluster
        self.key = cluster_key(cluster)
        self.background = background
        self.warnings: list[str] = []
        # Whether the caller has something stored to show, and so should not wait long.
        self.has_fallback: Callable[[], bool] = lambda: False
        self._is_awaited = False
        self.timeout_seconds = conf.PROMETHEUS_TIMEOUT_SECONDS.value * (
            BACKGROUND_PATIENCE if background else 1
        )

    @property
    def connection(self) -> Connection:
        return self._link.connection

    @property
    def quirks(self) -> Quirks:
        return self.connection.quirks

    @property
    def _link(self) -> Link:
        known = _links.get(self.cluster.pk)
        if known is None or known[0] != self.key:
            try:
                link = Link(connect(self.cluster), conf.PROMETHEUS_CONCURRENCY.value)
            except CredentialsError as error:
                raise PrometheusError(str(error)) from None
            known = _links[self.cluster.pk] = (self.key, link)
        return known[1]

    def shared(self, key: str, ask: Callable[[], tuple[bytes, float]], queries: int = 1) -> bytes:
        """As `cache.shared`, but never waiting behind another who waits for a silent Prometheus."""
        if (value := cache.get(key)) is not None:
            return value
        self._require_life()
        with self.awaited():
            return cache.shared(key, ask, queries * self.timeout_seconds)

    @contextmanager
    def awaited(self) -> Iterator[None]:
        """Around work that a person may be waiting for."""
        was_awaited, self._is_awaited = self._is_awaited, True
        try:
            yield
        finally:
            self._is_awaited = was_awaited

    def give_way(self) -> None:
        """Hold background work back while a person waits, unless they may be waiting for it."""
        if self.background and not self._is_awaited:
            priority.give_way(self.key)

    def expect_costly(self) -> None:
        """A large answer takes long to make, which is no sign of a Prometheus that hangs."""
        if not self.background:
            priority.note_waiting(self.key)
            if self.cluster.prometheus_url and self._link.has_just_answered:
                self.timeout_seconds = conf.PROMETHEUS_TIMEOUT_SECONDS.value * BACKGROUND_PATIENCE

    def _require_life(self) -> None:
        """Spare a page the time-out, if it has a fallback or another process has just had one."""
        if self.background or not self.cluster.prometheus_url:
            return
        link = self._link
        if refusal := link.is_silent and link.refusal(lambda: self._probe(link)):
            raise PrometheusError(refusal)
        if link.has_just_answered or link.is_resting:
            return
        is_in_doubt = cache.get(f"silent:{self.key}") or self.has_fallback()
        if is_in_doubt and not link.answers(lambda: self._probe(link)):
            raise PrometheusError(f"{self._name} does not answer.")

    def warn(self, warnings: Iterable[str]) -> None:
        self.warnings += [text for text in warnings if text not in self.warnings]

    def instant(
        self, query: str, at: float | None = None, only_metric: str = "", of: Selector | None = None
    ) -> Samples:
        when = {} if at is None else {"time": f"{at:.3f}"}
        return self._query("query", query, of, when, only_metric)

    def raw(self, selector: Selector, start: float, end: float, only_metric: str = "") -> Samples:
        """Return the stored samples, with their own times, from `start` (or just before) to `end`.

        These are the same on every backend, and an ended series does not linger in them.
        """
        self._check_span(end - start + 2)
        # Prometheus 3 leaves out a range's left edge.
        query = f"{selector}[{math.ceil(end - start) + 1}s]"
        samples = self.instant(query, end, only_metric, selector)
        # VictoriaMetrics stores no NaN, but shows one wherever a series ended or a scrape failed.
        return samples.without_nans() if self.quirks.is_victoria else samples

    def range(
        self, query: str, start: float, end: float, step: float, of: Selector | None = None
    ) -> Samples:
        """Its ends must be multiples of the step, since Thanos's frontend makes them so."""
        self._check_span(end - start)
        span = {"start": f"{start:.3f}", "end": f"{end:.3f}", "step": step}
        return self._query("query_range", query, of, span)

    def series(self, selector: Selector, start: float, end: float) -> list[Labels]:
        """Return label sets from the index, which may include series that ended a little before."""
        span = self.connection.max_series_span_seconds or math.inf
        found: dict[frozenset[tuple[str, str]], Labels] = {}
        while True:
            until = min(end, start + span)
            part = self._series(selector, start, until)
            if until >= end and not found:
                return part
            found.update({frozenset(labels.items()): labels for labels in part})
            if until >= end:
                return list(found.values())
            start = until

    def metric_names(self, start: float, end: float) -> list[str]:
        first, last = int(start), math.ceil(end)
        most = self.connection.max_query_span_seconds or max(last - first, 1)
        names: set[str] = set()
        for opens in range(first, max(last, first + 1), most):
            span = {"start": opens, "end": min(opens + most, last)}
            names.update(self._call("GET", "label/__name__/values", span, list[str]) or ())
        return sorted(names)

    def get(self, path: str, params: Mapping[str, Any] | None = None) -> Any:
        """GET `/api/v1/<path>` and return its `data`."""
        return self._call("GET", path, params or {}, Any)

    def _series(self, selector: Selector, start: float, end: float) -> list[Labels]:
        if not self.connection.series_takes_regex and ("=~" in selector or "!~" in selector):
            query = f"last_over_time({selector}[{math.ceil(end - start) + 1}s])"
            return self.instant(query, end, of=selector).labels

        def ask(match: str) -> list[Labels]:
            form = {"match[]": match, "start": int(start), "end": math.ceil(end)}
            return self._call("POST", "series", form, list[Labels]) or []

        return self._in_usual_case([*chain(*self._in_parts(ask, selector, selector))])

    def _query(
        self, path: str, query: str, of: Selector | None, form: Mapping[str, Any], metric: str = ""
    ) -> Samples:
        def ask(text: str) -> Samples:
            return self._samples(path, {"query": text, **form}, metric)

        return ask(query) if of is None else Samples.join(self._in_parts(ask, query, of))

    def _in_parts(self, ask: Callable[[str], Data], query: str, of: Selector) -> list[Data]:
        quirks = self.quirks
        parts = splitting.by_metric(of) if quirks.wants_one_metric else []
        if not parts and len(query.encode()) > MAX_QUERY_BYTES:
            parts = splitting.by_list(of)
        try:
            if not parts:
                return [ask(query)]
        except refusals.NamePatternError:
            quirks.wants_one_metric = True
            if not (parts := splitting.by_metric(of)):
                raise
        except refusals.QueryTooLongError:
            if not (parts := splitting.by_list(of)):
                raise
        except refusals.TooManySeriesError:
            quirks.limits_series = True
            if not (parts := splitting.by_list(of) or splitting.by_ending(of)):
                raise
        return [one for part in parts for one in self._in_parts(ask, query.replace(of, part), part)]

    def _in_usual_case(self, series: list[Labels]) -> list[Labels]:
        return list(map(in_usual_case, series)) if self.quirks.changes_case else series

    def _check_span(self, seconds: float) -> None:
        if seconds > (most := self.connection.max_query_span_seconds or math.inf):
            raise QueryTooLargeError(f"{self._name} answers for {most / 86400:g} days at most.")

    def _samples(self, path: str, form: Mapping[str, Any], only_metric: str = "") -> Samples:
        result = (self._call("POST", path, form, _Result) or _Result()).result
        try:
            samples = parse_samples(result or [], only_metric)
        except (msgspec.DecodeError, ValueError):
            raise PrometheusError(f"{self._name} sent samples that are not numbers.") from None
        return replace(samples, labels=self._in_usual_case(samples.labels))

    def _envelope(self, status: int, body: bytes, shape: Any) -> _Envelope[Any]:
        try:
            return msgspec.json.decode(body, type=_Envelope[shape])
        except msgspec.DecodeError as error:
            if "`$.data" in str(error):
                cause = f"sent an unexpected answer: {error}."
            else:
                cause = f"answered {status} {_not_the_api(status, body)}"
            raise PrometheusError(f"{self._name} {cause}") from None

    @property
    def _name(self) -> str:
        # The host alone: the rest of a URL may hold credentials.
        return f"Prometheus at {urlsplit(self.cluster.prometheus_url).netloc.rpartition('@')[2]}"

    def _call(self, method: str, path: str, fields: Mapping[str, Any], shape: Any) -> Any:
        """Return the answer's `data` in this shape, or None."""
        if not self.cluster.prometheus_url:
            raise PrometheusError(f"Cluster {self.cluster.name} has no Prometheus URL yet.")
        self._require_life()
        self.give_way()
        link = self._link
        with link.slots:
            if refusal := link.refusal(lambda: self._probe(link)):
                raise PrometheusError(refusal)
            deadline = time.monotonic() + self.timeout_seconds
            pause = 0.25
            while True:
                response, body = self._send(link, method, path, fields, deadline)
                asked = retry_after_seconds(response.headers.get("Retry-After", ""))
                if response.status_code != 429 and not (response.status_code == 503 and asked):
                    return self._open(response, body, shape)
                pause = max(asked, 2 * pause)
                if time.monotonic() + pause >= deadline:
                    cause = f"{self._name} is limiting requests ({response.status_code})."
                    cause += f" It asks for {pause:.0f} s of rest."
                    link.rest(pause, cause)
                    raise PrometheusError(cause)
                time.sleep(pause)

    def _probe(self, link: Link) -> None:
        deadline = time.monotonic() + conf.PROMETHEUS_TIMEOUT_SECONDS.value
        with suppress(PrometheusError):
            self._send(link, "POST", "query", {"query": "vector(1)"}, deadline)

    def _send(
        self, link: Link, method: str, path: str, fields: Mapping[str, Any], deadline: float
    ) -> tuple[requests.Response, bytes]:
        url = f"{link.connection.base_url}/api/v1/{path}"
        left = max(deadline - time.monotonic(), 0.1)
        if is_victoria := link.connection.quirks.is_victoria:
            fields = {**fields, **_VICTORIA_FIELDS}
        try:
            with link.connection.session.request(
                method,
                url,
                params=fields if method == "GET" else None,
                data=fields if method == "POST" else None,
                # Compressing costs Prometheus five times the query: worth it only from afar.
                headers={"Accept-Encoding": "gzip" if url.startswith("https") else "identity"},
                timeout=(min(CONNECT_SECONDS, left), left),
                allow_redirects=False,
                stream=True,
            ) as response:
                body = self._read(response, deadline)
        except CredentialsError as error:
            raise PrometheusError(str(error)) from None
        except (requests.Timeout, urllib3.exceptions.TimeoutError, TimeoutError):
            cause = f"{self._name} did not answer within {self.timeout_seconds:g} s."
            link.timed_out(cause)
            cache.put(f"silent:{self.key}", b"1", 60)
            raise PrometheusError(cause) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError, OSError) as error:
            link.responded()
            raise PrometheusError(f"{self._name} cannot be reached: {_cause(error)}.") from None
        link.responded()
        if "X-Server-Hostname" in response.headers and not is_victoria:  # It is its own header.
            link.connection.quirks.is_victoria = True
            return self._send(link, method, path, fields, deadline)
        return response, body

    def _read(self, response: requests.Response, deadline: float) -> bytes:
        """Read the body by the deadline, however slowly it drips or wherever it stalls."""
        chunks: list[bytes] = []
        size = 0
        while True:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            if sock := getattr(response.raw.connection, "sock", None):
                sock.settimeout(left)
            if not (chunk := response.raw.read1(2**20, decode_content=True)):
                return b"".join(chunks)
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise QueryTooLargeError(f"{self._name} sent more than {size // 2**20} MiB.")

    def _open(self, response: requests.Response, body: bytes, shape: Any) -> Any:
        status = response.status_code
        if status in (401, 403):
            hint = "tenant" if b"no org id" in body[:200] else "credentials"
            raise PrometheusError(f"{self._name} refused access ({status}). Check the {hint}.")
        if 300 <= status < 400:
            raise PrometheusError(
                f"{self._name} answered with a redirect ({status}). Check the URL and its path; "
                "it may lead to a sign-in page."
            )
        if status in (413, 414):
            raise refusals.QueryTooLongError(f"{self._name} refused a long request ({status}).")
        envelope = self._envelope(status, body, shape if status == 200 else Any)
        if envelope.status != "success" or status != 200:
            kind = refusals.kind_of(envelope.error)
            raise kind(f"{self._name} answered {status}: {envelope.error[:300]}")
        self.warn(filter(refusals.tells_of_missing_data, envelope.warnings or ()))
        if envelope.is_partial:
            self.warn(["Some of its storage nodes did not answer."])
        return envelope.data


def _not_the_api(status: int, body: bytes) -> str:
    is_html = body.lstrip()[:1] == b"<"
    if status in (502, 503, 504):
        return f"with {'an HTML page' if is_html else 'text'}: it, or its proxy, is down."
    if is_html or status == 200:
        return (
            f"with {'an HTML page' if is_html else 'text'}, not the Prometheus API. Check the URL."
        )
    text = " ".join(body[:200].decode(errors="replace").split())
    return f"with “{text}”.{' Check the URL and its path.' if status == 404 else ''}"


def _cause(error: BaseException) -> str:
    """Find the system's own words; the wrappers' messages hold the URL."""
    seen: BaseException | None = error
    while seen is not None:
        if verdict := getattr(seen, "verify_message", None):
            return f"its certificate is not trusted ({verdict})"
        if isinstance(seen, OSError) and seen.strerror and seen.errno:
            return str(seen.strerror).lower()
        seen = seen.__cause__ or seen.__context__
    if isinstance(error, requests.exceptions.InvalidURL | requests.exceptions.MissingSchema):
        return "the URL is not valid"
    return "the connection broke off"
