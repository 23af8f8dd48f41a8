"""The form that builds a saved chart."""

import re
from typing import Any

from django import forms
from django.core.validators import ProhibitNullCharactersValidator

from monitoring.custom.charts import may_set_team_defaults, owner_for
from monitoring.custom.models import Chart, overlay_choices, unit_choices
from tasks.access import Person
from tasks.models import Task

SMOOTHING = {0.0: "None", 0.6: "Light", 0.9: "Medium", 0.98: "Strong"}


class TextsField(forms.CharField):
    """A list, typed as one text with `separator` between its entries."""

    def __init__(self, separator: str, **options: Any) -> None:
        super().__init__(required=False, **options)
        self.separator = separator

    def prepare_value(self, value: Any) -> Any:
        return self.separator.join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        breaks = f"[\r\n{self.separator[0]}]"
        entries = (entry.strip() for entry in re.split(breaks, super().clean(value)))
        return list(filter(None, entries))


class NamesField(forms.MultipleChoiceField):
    """Takes any name: a chart may be saved before the task first reports its metric."""

    default_validators = [lambda names: ProhibitNullCharactersValidator()("".join(names))]

    def valid_value(self, value: str) -> bool:
        return True


class ChartForm(forms.ModelForm):
    metrics = NamesField(error_messages={"required": "Choose at least one metric."})
    filters = TextsField(
        "\n",
        label="Label filters",
        widget=forms.Textarea({"rows": 2, "placeholder": "split=train", "spellcheck": "false"}),
        help_text="One a line, as in split=train, pod!=worker-0 or queue=a|b*.",
    )
    group_by = TextsField(", ", widget=forms.TextInput({"placeholder": "pod, split"}))
    unit = forms.ChoiceField(choices=[("", "From the name"), *unit_choices()], required=False)
    overlay = forms.ChoiceField(choices=[("", "None"), *overlay_choices()], required=False)
    scope = forms.ChoiceField(label="Save for", widget=forms.RadioSelect)

    class Meta:
        model = Chart
        fields = ["title", "metrics", "filters", "group_by", "aggregation", "function"]
        fields += ["unit", "log_scale", "smoothing", "overlay"]
        labels = {"aggregation": "Combine series"}

    def __init__(self, person: Person, task: Task, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.person, self.task = person, task
        scopes = [("task", "This task")]
        if task.team and may_set_team_defaults(person, task):
            scopes.append(("team", f"Every task of {task.team.name}"))
        self.fields["scope"].choices = scopes  # type: ignore[attr-defined]
        self.initial["scope"] = self.instance.scope
        weight = float(self.instance.smoothing)
        self.initial["smoothing"] = weight
        strengths = {weight: f"{weight:g}"} | SMOOTHING
        self.fields["smoothing"].widget = forms.Select(choices=sorted(strengths.items()))

    def clean_scope(self) -> str:
        scope = self.cleaned_data["scope"]
        try:
            owner = owner_for(self.person, self.task, scope, self.instance)
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None
        for name, value in owner.items():
            setattr(self.instance, name, value)
        return scope


class PreviewForm(ChartForm):
    """The same fields while they are being filled in."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.fields["title"].required = False
        del self.fields["scope"]
