"""Logs and dumps that people bring, through the API or the Logs tab."""

import io
from typing import IO, Any

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST
from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import parsers, serializers, status
from rest_framework.exceptions import ValidationError
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from agent.evidence.lines import plain
from agent.evidence.masking import mask
from common.api.strict import Strict
from common.api.wire import JSONParser, without_lone_surrogates
from common.formats import counted
from diagnosis.causes.explaining import Evidence
from diagnosis.causes.files import UnreadableError, is_pickle, read_dumps
from diagnosis.causes.logs.excerpts import cut_down
from diagnosis.collection.progress import note_upload
from diagnosis.evidence import failures, keeping
from diagnosis.evidence.api import ExplanationSerializer
from diagnosis.evidence.gathering import explain_end
from diagnosis.evidence.models import Excerpt, Part, Snapshot
from tasks.models import Pod, Task
from tasks.pages import task_or_404

MOST_FILES = 1000  # Of logs, and of dumps, for one task.
LONGEST_NAME = 300


def keep_upload(task: Task, name: str, stream: IO[bytes], pod: Pod | None) -> Excerpt | Snapshot:
    """A file of a name that the task has replaces that one. Raises UnreadableError."""
    name, dumps = mask(plain(name))[-LONGEST_NAME:], Evidence()
    if is_pickle(stream.read(2)):
        raise UnreadableError("is a pickle, which only `trainvitals explain` opens")
    stream.seek(0)
    is_log = read_dumps(name, stream, dumps) is not None
    stream.seek(0)
    if not is_log:
        return _keep_dump(task, name, dumps, pod)
    key = f"{pod.name if pod else ''}/{name}"[-400:]
    others = task.excerpts.filter(source=Excerpt.Source.UPLOAD).exclude(key=key)
    if others.count() >= MOST_FILES:
        raise UnreadableError(f"is one more than the {MOST_FILES:,} logs that a task may have")
    cut = cut_down(name, stream)
    if not cut.lines:
        raise UnreadableError("is empty")
    excerpt = keeping.store_log(task, Excerpt.Source.UPLOAD, key, cut, name=name, pod=pod)
    stream.seek(0)
    lines = (line.decode(errors="replace") for line in stream)
    note_upload(task, pod.name if pod else name[-253:], lines)
    return excerpt


@transaction.atomic
def _keep_dump(task: Task, name: str, dumps: Evidence, pod: Pod | None) -> Snapshot:
    snapshot = task.snapshots.filter(trigger=Snapshot.Trigger.UPLOAD).first()
    if Part.objects.filter(snapshot=snapshot).exclude(name=name).count() >= MOST_FILES:
        raise UnreadableError(f"is one more than the {MOST_FILES:,} dumps that a task may have")
    snapshot = snapshot or Snapshot(task=task, trigger=Snapshot.Trigger.UPLOAD)
    keeping.store_part(snapshot, name, dumps, pod=pod)
    keeping.explain_soon(task)
    return snapshot


def _pod_named(task: Task, name: str) -> Pod | None:
    return task.pods.filter(name=name).order_by("attempt").last()


@require_POST
def upload(request: HttpRequest, pk: int) -> HttpResponse:
    task = task_or_404(request, pk)
    files, pod = request.FILES.getlist("files"), _pod_named(task, request.POST.get("pod", ""))
    kept = []
    for file in files:
        try:
            kept.append(keep_upload(task, file.name or "log", file, pod))
        except UnreadableError as error:
            messages.error(request, f"{file.name} {error}.")
    if not files:
        messages.error(request, "Choose a file first.")
    if kept:
        failures.update_failure(task)
        messages.success(request, f"Read {counted(len(kept), 'file')}.")
    only_dumps = kept and all(isinstance(each, Snapshot) for each in kept)
    return redirect("task-stacks" if only_dumps else "task-logs", pk)


class _LargeJSONParser(parsers.BaseParser):
    """Django holds the usual parser to the limit for ordinary bodies. This route has its own."""

    media_type = JSONParser.media_type

    def parse(self, stream: IO[Any], media_type: Any = None, parser_context: Any = None) -> Any:
        return JSONParser().parse(io.BytesIO(without_lone_surrogates(stream.read())))


class _Text(serializers.CharField):
    """Logs have stray bytes, which a CharField would refuse."""

    def __init__(self, **options: Any) -> None:
        super().__init__(trim_whitespace=False, **options)
        self.validators = []


class UploadSerializer(Strict):
    name = serializers.CharField(
        max_length=LONGEST_NAME, help_text="The file's name. A dump's rank is read from it."
    )
    text = _Text(help_text="A log, a py-spy dump or a flight-recorder dump as JSON.")
    pod = serializers.CharField(required=False, allow_null=True, allow_blank=True)


class TaskEvidence(APIView):
    parser_classes = [_LargeJSONParser]

    @extend_schema(
        tags=["diagnosis"],
        request=UploadSerializer,
        responses={
            201: inline_serializer(
                "KeptEvidence",
                {
                    "id": serializers.IntegerField(),
                    "kind": serializers.ChoiceField(["log", "stacks"]),
                    "explanation": ExplanationSerializer(allow_null=True),
                },
            )
        },
    )
    def post(self, request: Request, pk: int) -> Response:
        """Add a log or a dump. Secrets are masked, and only an excerpt of a log is kept."""
        task, given = task_or_404(request, pk), UploadSerializer(data=request.data)
        given.is_valid(raise_exception=True)
        name, text, pod_name = (given.validated_data.get(key) for key in ("name", "text", "pod"))
        pod = _pod_named(task, pod_name) if pod_name else None
        if pod_name and pod is None:
            raise ValidationError({"pod": ["The task has no pod of that name."]})
        try:
            kept = keep_upload(task, name, io.BytesIO(text.encode()), pod)
        except UnreadableError as error:
            raise ValidationError({"text": [f"It {error}."]}) from None
        failures.update_failure(task)
        _, found = explain_end(task)
        kind = "log" if isinstance(kept, Excerpt) else "stacks"
        reply = {"id": kept.pk, "kind": kind, "explanation": found and found.as_json()}
        return Response(reply, status.HTTP_201_CREATED)
