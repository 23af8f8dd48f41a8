from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from console.fleet import estimate, profiling, proof
from jobs import builtins, review
from jobs.api.fields import Strict, actor_of
from jobs.api.job_serializers import JobSerializer, ResultSerializer
from jobs.models import Job
from monitoring.prometheus.client import PrometheusError
from tasks.access import visible_tasks
from tasks.api.permissions import IsAdmin
from tasks.models import Task


class NamedTaskSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    name = serializers.CharField()


class PreviewNodeSerializer(serializers.Serializer):
    node = serializers.CharField()
    agent_state = serializers.ChoiceField(["online", "offline", "missing"])
    obstacle = serializers.CharField(help_text="Why the job will not run there, if it will not.")
    tasks = NamedTaskSerializer(many=True)


class EstimateSerializer(serializers.Serializer):
    series = serializers.IntegerField()
    samples_per_minute = serializers.IntegerField()
    approximate = serializers.BooleanField()
    stored_series = serializers.IntegerField(allow_null=True)
    limit = serializers.IntegerField()
    over_limit = serializers.BooleanField()
    already_on = serializers.IntegerField()
    not_counted = serializers.IntegerField(help_text="Nodes that have not reported their series.")
    already_scraped = serializers.ListField(child=serializers.CharField())
    problem = serializers.CharField()


class JobPreviewSerializer(serializers.Serializer):
    nodes = PreviewNodeSerializer(many=True)
    unknown = serializers.ListField(child=serializers.CharField())
    estimate = EstimateSerializer(allow_null=True)


class JobPreview(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(request=JobSerializer, responses=JobPreviewSerializer)
    def post(self, request: Request) -> Response:
        """Where this job would run, and what it would add to Prometheus. Nothing is started."""
        planned = JobSerializer(data=request.data).plan(actor_of(request))
        job, seen = planned.job, review.of(planned)
        adds_series = job.slug in builtins.SETTINGS and job.parameters["enable"]
        preview = {
            "nodes": seen.rows,
            "unknown": planned.selection.unknown,
            "estimate": estimate.estimate(job.cluster, job.slug, seen.able)
            if adds_series
            else None,
        }
        return Response(JobPreviewSerializer(preview).data)


class ArrivalSerializer(serializers.Serializer):
    node = serializers.CharField()
    arriving = serializers.BooleanField()
    recent_samples = serializers.IntegerField(help_text="Of one counter, in the last 30 s.")
    reason = serializers.CharField()


class JobProofSerializer(serializers.Serializer):
    results = ArrivalSerializer(many=True)
    next = serializers.URLField(allow_null=True)


class JobProof(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(responses=JobProofSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """Whether per-second samples reach Prometheus now, from each node where it succeeded."""
        job = get_object_or_404(Job, pk=pk, slug=builtins.SECOND_LEVEL)
        try:
            arrivals = proof.arrivals(job.run())
        except PrometheusError as error:
            return Response({"detail": str(error)}, status.HTTP_503_SERVICE_UNAVAILABLE)
        return Response(JobProofSerializer({"results": arrivals, "next": None}).data)


class ProfilingPlaceSerializer(serializers.Serializer):
    node = serializers.CharField()
    paused = serializers.BooleanField(help_text="As the agent last reported.")
    obstacle = serializers.CharField(help_text="Why it cannot be paused, if it cannot.")
    other_tasks = NamedTaskSerializer(many=True)
    hidden_task_count = serializers.IntegerField(help_text="Other teams' tasks there.")


class ProfilingSerializer(serializers.Serializer):
    nodes = ProfilingPlaceSerializer(many=True)
    last_results = ResultSerializer(many=True)


class ProfilingSwitchSerializer(Strict):
    action = serializers.ChoiceField(["pause", "resume"])
    seconds = serializers.IntegerField(
        min_value=1,
        max_value=builtins.LONGEST_PAUSE_SECONDS,
        default=builtins.LONGEST_PAUSE_SECONDS,
    )
    nodes = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="By default, all that can."
    )

    def switch(self, task: Task, person: Any) -> Job:
        self.is_valid(raise_exception=True)
        given = self.validated_data
        return profiling.switch(task, person, given["action"], given["seconds"], given.get("nodes"))


class TaskProfiling(APIView):
    """Releases the profiling counters on the nodes where a task is confirmed to run."""

    def _reply(self, task: Task, code: int) -> Response:
        job = profiling.latest_job(task)
        state = {
            "nodes": profiling.places(task, self.request.user),
            "last_results": job.results.all() if job else [],
        }
        return Response(ProfilingSerializer(state).data, code)

    @extend_schema(responses=ProfilingSerializer)
    def get(self, request: Request, pk: int) -> Response:
        return self._reply(get_object_or_404(visible_tasks(request.user), pk=pk), 200)

    @extend_schema(request=ProfilingSwitchSerializer, responses={202: ProfilingSerializer})
    def post(self, request: Request, pk: int) -> Response:
        task = get_object_or_404(visible_tasks(request.user), pk=pk)
        ProfilingSwitchSerializer(data=request.data).switch(task, request.user)
        return self._reply(task, status.HTTP_202_ACCEPTED)
