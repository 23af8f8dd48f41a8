"""The list of commands, and the editor."""

import json
from dataclasses import asdict
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRedirect
from rest_framework.exceptions import ValidationError

from jobs import commands
from jobs.api.commands import MAX_SCRIPT_CHARACTERS, CommandSerializer
from jobs.api.fields import actor_of
from jobs.models import Command
from jobs.pages.common import cleaned, code_area, problems
from jobs.parameters import TYPES, Parameter
from jobs.scripts import Script, ScriptError, read_script, tidy
from jobs.scripts.placeholders import PLACEHOLDER
from tasks.pages import admin_required


class CommandForm(forms.Form):
    name = forms.CharField(max_length=200)
    description = forms.CharField(max_length=2000, required=False)
    language = forms.ChoiceField(
        choices=[("shell", "Shell"), ("python", "Python")], widget=forms.RadioSelect
    )
    content = forms.CharField(
        label="Script",
        strip=False,
        max_length=MAX_SCRIPT_CHARACTERS,
        widget=code_area(16, wrap="off"),
        help_text="Write {{name}} for a parameter, bare or inside quotes. Its value arrives as "
        "exactly that text, never as code.",
    )


def _custom(pk: int | None) -> Command:
    return get_object_or_404(Command, pk=pk, slug="") if pk else Command()


def _row(definition: dict[str, Any], suggested: str = "") -> dict[str, Any]:
    default = definition["default"]
    text = default if isinstance(default, str) else json.dumps(default, ensure_ascii=False)
    return {**definition, "default": "" if default is None else text, "suggested": suggested}


def _typed_rows(typed: QueryDict, command: Command) -> tuple[list[dict[str, Any]], str]:
    """The parameters that the script has now, as they have been filled in, and any refusal."""
    content, problem = tidy(typed.get("content", ""))[:MAX_SCRIPT_CHARACTERS], ""
    try:
        script = read_script(typed.get("language", ""), content)
    except ScriptError as error:
        script, problem = Script("", {n: n for n in PLACEHOLDER.findall(content)}), str(error)
    saved = {entry["name"]: entry for entry in commands.public_definitions(command)}
    rows = []
    for name in script.names[: commands.MAX_PARAMETERS + 1]:
        suggestion = commands.suggest(name, script)
        row = _row(saved[name]) if name in saved else _row(asdict(suggestion), suggestion.type)
        if (kind := typed.get(f"type-{name}")) in TYPES:
            # The type follows the script until someone chooses one.
            if kind != typed.get(f"suggested-{name}"):
                row |= {"type": kind, "suggested": ""}
            row |= {
                "required": f"required-{name}" in typed,
                "secret": f"secret-{name}" in typed,
                "default": tidy(typed.get(f"default-{name}", "")),
            }
            if f"choices-{name}" in typed:
                listed = typed.get(f"choices-{name}", "").split(",")
                row["choices"] = [choice.strip() for choice in listed if choice.strip()]
        rows.append(
            {**row, "should_be_integer": name in script.numeric and row["type"] == "string"}
        )
    try:
        commands.check_hazards(
            script, [Parameter(r["name"], r["type"], choices=r["choices"]) for r in rows]
        )
    except ScriptError as error:
        problem = str(error)
    except KeyError:
        problem = f"A command takes at most {commands.MAX_PARAMETERS} parameters."
    return rows, problem


@admin_required
def command_list(request: HttpRequest) -> HttpResponse:
    found = sorted(Command.objects.defer("content"), key=lambda c: "" if c.builtin else c.name)
    groups = [
        ("Custom", [command for command in found if not command.builtin]),
        ("Built-in", [command for command in found if command.builtin]),
    ]
    return render(request, "jobs/command_list.html", {"groups": groups})


@admin_required
@sensitive_post_parameters()
def edit_command(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    command = _custom(pk)
    if request.method == "POST":
        return _save(request, command)
    initial = {name: getattr(command, name) for name in CommandForm.base_fields}
    context = {
        "command": command,
        "form": CommandForm(initial=initial),
        "rows": [_row(definition) for definition in commands.public_definitions(command)],
        "types": TYPES,
    }
    return render(request, "jobs/command_form.html", context)


def _save(request: HttpRequest, command: Command) -> HttpResponse:
    form = CommandForm(request.POST)
    keys = Parameter.__dataclass_fields__
    definitions = [
        {**{key: row[key] for key in keys}, "default": row["default"] or None}
        for row in _typed_rows(request.POST, command)[0]
    ]
    try:
        body = CommandSerializer(data={**cleaned(form), "parameters": definitions})
        body.is_valid(raise_exception=True)
        commands.save_command(command, body.validated_data, actor_of(request))
    except ValidationError as error:
        return problems(request, form, error)
    messages.success(request, f"Saved “{command.name}”.")
    return HttpResponseClientRedirect("/commands/")


@admin_required
@require_POST
@sensitive_post_parameters()
def found_parameters(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    rows, problem = _typed_rows(request.POST, _custom(pk))
    context = {"rows": rows, "problem": problem, "types": TYPES}
    return render(request, "jobs/_parameters.html", context)


@admin_required
@require_POST
def clone_command(request: HttpRequest, pk: int) -> HttpResponse:
    return redirect(commands.clone_command(_custom(pk), actor_of(request)))


@admin_required
@require_POST
def delete_command(request: HttpRequest, pk: int) -> HttpResponse:
    command = _custom(pk)
    commands.delete_command(command, actor_of(request))
    messages.success(request, f"Deleted “{command.name}”. Its jobs keep their own copy.")
    return redirect("/commands/")
