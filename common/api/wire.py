"""How requests are read, and replies and errors written."""

import re
from collections.abc import Iterable, Mapping
from typing import IO, Any

from django.core.exceptions import ValidationError as ModelValidationError
from django.http import Http404
from rest_framework import exceptions, negotiation, parsers, renderers
from rest_framework.fields import get_error_detail
from rest_framework.request import Request
from rest_framework.response import Response

from common import jsontext

MAX_NESTING = 64
# An escaped backslash and a whole pair are matched only to be stepped over.
_SURROGATES = re.compile(rb"(?i)(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f][\da-f]{2}")


def without_lone_surrogates(json: bytes) -> bytes:
    """Python writes these for the stray bytes that it has read. They are no characters."""
    return _SURROGATES.sub(rb"\1", json)


class JSONParser(parsers.JSONParser):
    """Refuses what a database or a later step could not take, wherever in the body it is."""

    def parse(self, stream: IO[Any], media_type: Any = None, parser_context: Any = None) -> Any:
        sent = stream.read().removeprefix(b"\xef\xbb\xbf")
        try:
            body = jsontext.decode(sent)
        except (ValueError, RecursionError) as error:
            if without_lone_surrogates(sent) != sent:
                problem = "The body holds half of a surrogate pair, which is no character."
                raise exceptions.ParseError(problem) from None
            raise exceptions.ParseError(f"The body is not valid JSON: {error}.") from None
        level = [body]
        for _ in range(MAX_NESTING):
            level = [
                child
                for parent in level
                if isinstance(parent, dict | list)
                for child in (parent.values() if isinstance(parent, dict) else parent)
            ]
        if level:
            raise exceptions.ParseError(f"The body nests deeper than {MAX_NESTING} levels.")
        return body


class JSONRenderer(renderers.JSONRenderer):
    """Takes NumPy arrays, and writes NaN and infinity as null."""

    def render(
        self, data: Any, accepted_media_type: Any = None, renderer_context: Any = None
    ) -> bytes:
        if data is None:
            return b""
        return jsontext.encode(data)


class Negotiation(negotiation.DefaultContentNegotiation):
    """A view that answers in CSV does so itself, so `Accept: text/csv` is no error."""

    def select_renderer(
        self, request: Request, renderers: Iterable[Any], format_suffix: str | None = None
    ) -> Any:
        try:
            return super().select_renderer(request, renderers, format_suffix)
        except exceptions.NotAcceptable:
            first = next(iter(renderers))
            return first, first.media_type


def handle_exception(error: Exception, context: Mapping[str, Any]) -> Response | None:
    # That module imports this one as it loads.
    from rest_framework.views import exception_handler

    if isinstance(error, ModelValidationError):
        error = exceptions.ValidationError(get_error_detail(error))
    elif isinstance(error, Http404):
        # The same words for what does not exist and for what the caller may not see.
        error = exceptions.NotFound()
    return exception_handler(error, dict(context))
