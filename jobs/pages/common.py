"""Forms that may hold a secret are sent by htmx and stay on the page, so none is ever sent back."""

from collections.abc import Iterator, Mapping
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from rest_framework.exceptions import ValidationError

from jobs import targets
from jobs.models import Agent
from tasks.models import Cluster

COMMAND_CHOICES = [
    (Agent.Commands.BUILTIN, "Built-in commands only"),
    (Agent.Commands.ALL, "Custom scripts too, as root"),
    (Agent.Commands.NONE, "Nothing"),
]


def code_area(rows: int, **attributes: str) -> forms.Textarea:
    plain = {"spellcheck": "false", "autocomplete": "off", "autocapitalize": "off"}
    return forms.Textarea({"rows": rows, "class": "font-monospace", **plain, **attributes})


class TagsField(forms.CharField):
    widget = forms.TextInput({"placeholder": "fabric=ib, rack=a"})

    def clean(self, value: Any) -> dict[str, str]:
        try:
            return targets.parse_tags(super().clean(value))
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


class ClusterForm(forms.Form):
    """Asks for the cluster only where there are several."""

    cluster = forms.ChoiceField(required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        names = list(Cluster.objects.values_list("name", flat=True))
        self.fields["cluster"] = forms.ChoiceField(
            required=False,
            choices=[(name, name) for name in names],
            initial="default",
            widget=forms.Select if len(names) > 1 else forms.HiddenInput,
        )
        if len(names) == 1:
            self.initial["cluster"] = names[0]


def cleaned(form: forms.Form) -> dict[str, Any]:
    if not form.is_valid():
        raise ValidationError({name: [*map(str, each)] for name, each in form.errors.items()})
    return form.cleaned_data


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in ("", None, {})}


def sentences(detail: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each of an API error's messages, with the keys that lead to it."""
    if isinstance(detail, Mapping):
        for key, inner in detail.items():
            yield from sentences(inner, (*path, str(key)))
    elif isinstance(detail, list):
        for inner in detail:
            yield from sentences(inner, path)
    else:
        yield path, str(detail)


def first_sentence(error: ValidationError) -> str:
    return next(sentences(error.detail))[1]


def problems(request: HttpRequest, form: forms.Form, error: ValidationError) -> HttpResponse:
    """The API's errors, each linked to the form's field."""
    found = []
    for path, text in sentences(error.detail):
        names = ("-".join(path), *reversed(path))
        field = next((form[name] for name in names if name in form.fields), None)
        found.append({"field": field, "text": text})
    return render(request, "jobs/_problems.html", {"problems": found})
