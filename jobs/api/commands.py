from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import commands
from jobs.api.fields import Strict, actor_of
from jobs.models import Command
from jobs.parameters import TYPES
from jobs.scripts.placeholders import NAME
from tasks.api.permissions import IsAdmin

MAX_SCRIPT_CHARACTERS = 200_000


class ParameterSerializer(Strict):
    name = serializers.RegexField(
        rf"\A{NAME}\Z", error_messages={"invalid": "Use letters, digits, _ and -."}
    )
    type = serializers.ChoiceField(TYPES, required=False, help_text="By default, string.")
    # These shadow attributes of DRF's own Field, which its metaclass takes care of.
    required = serializers.BooleanField(required=False, help_text="By default, true.")  # type: ignore[assignment]
    default = serializers.JSONField(
        required=False, allow_null=True, help_text="A secret's is masked. The mask keeps it."
    )
    secret = serializers.BooleanField(required=False)
    choices = serializers.ListField(child=serializers.CharField(), required=False, max_length=200)
    minimum = serializers.IntegerField(required=False, allow_null=True)
    maximum = serializers.IntegerField(required=False, allow_null=True)
    help = serializers.CharField(required=False, allow_blank=True, max_length=500)

    def validate(self, values: dict[str, Any]) -> dict[str, Any]:
        if "name" not in values:  # PATCH makes even this optional.
            raise serializers.ValidationError({"name": ["This field is required."]})
        return values


class CommandSerializer(Strict):
    id = serializers.IntegerField(read_only=True)
    name = serializers.CharField(max_length=200)
    slug = serializers.CharField(read_only=True, help_text="Set for built-in commands.")
    builtin = serializers.BooleanField(read_only=True)
    description = serializers.CharField(max_length=2000, required=False, allow_blank=True)
    language = serializers.ChoiceField(
        ["shell", "python"], help_text="A built-in command has `builtin`."
    )
    content = serializers.CharField(max_length=MAX_SCRIPT_CHARACTERS, trim_whitespace=False)
    parameters = ParameterSerializer(
        many=True, required=False, help_text="A placeholder that is left out is added."
    )
    updated_by = serializers.CharField(read_only=True)
    updated_at = serializers.DateTimeField(read_only=True)

    def to_representation(self, command: Command) -> dict[str, Any]:
        data = super().to_representation(command)
        return {**data, "parameters": commands.public_definitions(command)}

    def create(self, values: dict[str, Any]) -> Command:
        return self.update(Command(), values)

    def update(self, command: Command, values: dict[str, Any]) -> Command:
        return commands.save_command(command, values, actor_of(self.context["request"]))


class CommandViewSet(viewsets.ModelViewSet):
    """Built-in commands, and custom shell or Python scripts with `{{name}}` parameters."""

    queryset = Command.objects.all()
    serializer_class = CommandSerializer
    permission_classes = [IsAdmin]
    lookup_value_regex = r"[0-9]{1,18}"

    def perform_destroy(self, command: Command) -> None:
        commands.delete_command(command, actor_of(self.request))

    @extend_schema(request=None, responses={201: CommandSerializer})
    @action(detail=True, methods=["post"])
    def clone(self, request: Request, pk: str) -> Response:
        copy = commands.clone_command(self.get_object(), actor_of(request))
        return Response(self.get_serializer(copy).data, status.HTTP_201_CREATED)
