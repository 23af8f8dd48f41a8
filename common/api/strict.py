from collections.abc import Mapping
from typing import Any

from rest_framework import serializers


class Strict(serializers.Serializer):
    # The base of all that a request's body may hold: a misspelt field must not pass for a change.
    # Read-only fields are known too, so a reply can be sent back whole.
    # Not a docstring, which the OpenAPI schema would show for every subclass.

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and (unknown := sorted(data.keys() - self.fields.keys())):
            known = ", ".join(name for name, field in self.fields.items() if not field.read_only)
            problem = [f"There is no such field. The fields are: {known}."]
            raise serializers.ValidationError(dict.fromkeys(unknown[:20], problem))
        for name, value in data.items() if isinstance(data, Mapping) else ():
            # Python would take true for 1.
            if isinstance(value, bool) and isinstance(self.fields[name], serializers.FloatField):
                raise serializers.ValidationError({name: ["A valid number is required."]})
        return super().to_internal_value(data)
