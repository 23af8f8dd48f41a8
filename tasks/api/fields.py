"""Serializer fields that several APIs share."""

from datetime import datetime
from typing import Any

from rest_framework import serializers

from tasks.models import Cluster
from tasks.times import parse_time


class TimeField(serializers.DateTimeField):
    """Takes RFC 3339, Unix seconds or `now-1h`; gives RFC 3339."""

    def to_internal_value(self, value: Any) -> datetime:
        try:
            return parse_time(str(value))
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None


def named_cluster(name: str | None) -> Cluster:
    """The cluster of that name or, without a name, the only one or `default`. Else a 400."""
    clusters = {cluster.name: cluster for cluster in Cluster.objects.all()}
    if not name and len(clusters) == 1:
        return next(iter(clusters.values()))
    if cluster := clusters.get(name or "default"):
        return cluster
    if not clusters:
        problem = "There is no cluster yet. An admin adds one in Settings."
    else:
        problem = f"There is no cluster “{name}”." if name else "There are several clusters."
        problem += f" Name one of: {', '.join(clusters)}."
    raise serializers.ValidationError({"cluster": [problem]})


class NameField(serializers.SlugRelatedField):
    """A related object, by name."""

    default_error_messages = {"does_not_exist": "There is none called “{value}”."}

    def __init__(self, slug_field: str = "name", **options: Any) -> None:
        super().__init__(slug_field, **options)

    def to_internal_value(self, data: Any) -> Any:
        return super().to_internal_value(serializers.CharField().run_validation(data))
