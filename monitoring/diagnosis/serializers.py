from typing import Any

from rest_framework import serializers

from monitoring.diagnosis.models import Verdict
from monitoring.diagnosis.vocabulary import State


class VerdictSerializer(serializers.ModelSerializer[Verdict]):
    state = serializers.ChoiceField(State.choices, read_only=True)
    kind = serializers.CharField(read_only=True, help_text="Of the finding in the summary.")
    severity = serializers.CharField(read_only=True, help_text="Of the finding in the summary.")

    class Meta:
        model = Verdict
        fields = ["state", "summary", "kind", "severity"]

    def to_representation(self, instance: Verdict) -> dict[str, Any]:
        state, summary = instance.current()
        return {**super().to_representation(instance), "state": state.value, "summary": summary}
