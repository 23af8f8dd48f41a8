from dataclasses import replace
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from common.api.strict import Strict
from repairs import faults, policy
from repairs.drains import LONGEST_REASON, one_line
from repairs.models import Drain, Fault, FaultKind, Policy
from repairs.service import State, service_of
from tasks.access import is_admin
from tasks.api import inventory
from tasks.models import Node


def _text(help_text: str, **options: Any) -> Any:
    return serializers.CharField(allow_null=True, help_text=help_text, **options)


class NodeCheckSerializer(serializers.Serializer):
    state = serializers.ChoiceField(Drain.Check.choices, source="check_state")
    job = serializers.IntegerField(source="check_job_id", allow_null=True)
    output = serializers.CharField(source="check_output")


class ServiceSerializer(serializers.Serializer):
    state = serializers.ChoiceField(State.choices)
    reason = _text("Why it is out.")
    by = _text("Who took it out, here or in the scheduler.")
    since = serializers.DateTimeField(allow_null=True)
    request = _text("What the scheduler has yet to confirm: `drain` or `return`.")
    command = _text("The line to run, where the console cannot act.")
    problem = _text("Why it cannot.")
    check = NodeCheckSerializer(allow_null=True, help_text="The check before its return.")


class NodeSerializer(inventory.NodeSerializer):
    service = serializers.SerializerMethodField()

    class Meta(inventory.NodeSerializer.Meta):
        fields = [*inventory.NodeSerializer.Meta.fields, "service"]

    @extend_schema_field(ServiceSerializer)
    def get_service(self, node: Node) -> Any:
        service = self.context.get("services", {}).get(node.pk) or service_of(node)
        if not is_admin(self.context["request"].user):
            service = replace(service, command=None, problem=None, drain=None)
        return ServiceSerializer(service).data


class DrainSerializer(Strict):
    reason = serializers.CharField(max_length=LONGEST_REASON, help_text="The scheduler shows it.")

    def validate_reason(self, reason: str) -> str:
        if not one_line(reason):
            raise serializers.ValidationError("Say why the node is drained.")
        return reason


class ReturnSerializer(Strict):
    check = serializers.BooleanField(
        allow_null=True,
        default=None,
        help_text="Whether the node must pass its check first. By default, if it has an agent.",
    )


class AvoidanceSerializer(serializers.Serializer):
    nodes = serializers.ListField(child=serializers.CharField())
    exclude = _text("The option for sbatch and srun.")
    affinity = _text("YAML for a pod's spec.")


class HurtTaskSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    name = serializers.CharField()
    status = serializers.CharField()


class FaultSerializer(serializers.ModelSerializer):
    cluster = serializers.CharField(source="node.cluster.name")
    node = serializers.CharField(source="node.shown_name")
    gpus = serializers.ListField(child=serializers.CharField())
    tasks = serializers.SerializerMethodField(help_text="The tasks that it hurt.")

    class Meta:
        model = Fault
        fields = [
            *("id", "cluster", "node", "kind", "gpus", "summary"),
            *("started_at", "ended_at", "ending", "decision", "tasks"),
        ]

    @extend_schema_field(HurtTaskSerializer(many=True))
    def get_tasks(self, fault: Fault) -> Any:
        return HurtTaskSerializer(faults.hurt_tasks(fault), many=True).data


class PolicySerializer(Strict, serializers.ModelSerializer):
    cluster = serializers.CharField(source="cluster.name", read_only=True)
    kinds = serializers.ListField(child=serializers.ChoiceField(FaultKind.choices), required=False)
    trip_reason = serializers.CharField(read_only=True)

    class Meta:
        model = Policy
        read_only_fields = ["tripped_at"]
        fields = ["cluster", *policy.SETTINGS, "tripped_at", "trip_reason"]

    def validate(self, values: dict[str, Any]) -> dict[str, Any]:
        mode, kinds = (values.get(name, getattr(self.instance, name)) for name in ("mode", "kinds"))
        if mode != Policy.Mode.OFF and not kinds:
            raise serializers.ValidationError({"kinds": [policy.NO_KINDS]})
        return values
