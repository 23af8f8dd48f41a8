"""Saving custom commands, and turning any command into the work that an agent is sent."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from django.db import transaction
from rest_framework.exceptions import ValidationError

from agent.commands.output import MASK
from agent.workspaces import ConfigError, Workspace, entries_of, parse_workspaces
from common.local_prometheus import login_for
from jobs import audit, builtins
from jobs.models import Command
from jobs.models.commands import Language
from jobs.parameters import SECRET_NAME, Parameter, embedded_secrets, read_values, secrets_of, shown
from jobs.scripts import Script, ScriptError, read_script, tidy

MAX_PARAMETERS = 50


def parameters_of(command: Command) -> list[Parameter]:
    return [Parameter(**definition) for definition in command.parameters]


def public_definitions(command: Command) -> list[dict[str, Any]]:
    return [
        {**asdict(p), "default": MASK if p.secret and p.default is not None else p.default}
        for p in parameters_of(command)
    ]


def suggest(name: str, script: Script) -> Parameter:
    """A definition for a placeholder that has none."""
    kind = "integer" if name in script.numeric else "string"
    return Parameter(name, kind, secret=kind == "string" and bool(SECRET_NAME.search(name)))


def check_hazards(script: Script, parameters: list[Parameter]) -> None:
    by_name = {parameter.name: parameter for parameter in parameters}
    for hazard in script.hazards:
        parameter = by_name[hazard.spot.name]
        if not (parameter.type == "integer" if hazard.needs_integer else parameter.is_plain):
            raise hazard.spot.refusal(hazard.reason)


def _definition(given: Mapping[str, Any], earlier: Parameter | None) -> Parameter:
    parameter = Parameter(**given)
    if parameter.default == MASK and earlier and earlier.secret:
        if not parameter.secret:
            raise ValueError("Its default is a secret. Type it again, or clear it.")
        parameter = replace(parameter, default=earlier.default)
    if parameter.type == "choice" and not parameter.choices:
        raise ValueError("List its choices.")
    if parameter.default is not None:
        try:
            default = parameter.read(None)
        except ValueError as error:
            raise ValueError(f"Its default does not fit. {error}") from None
        secret = parameter.secret or bool(embedded_secrets(default.text))
        kept = parameter.default if parameter.type == "json" else default.value
        parameter = replace(parameter, secret=secret, default=kept)
    return parameter


def _definitions(command: Command, given: list[dict[str, Any]]) -> dict[str, Parameter]:
    earlier = {parameter.name: parameter for parameter in parameters_of(command)}
    declared: dict[str, Parameter] = {}
    for entry in given:
        name = entry["name"]
        try:
            if name in declared:
                raise ValueError("It is listed twice.")
            declared[name] = _definition(entry, earlier.get(name))
        except ValueError as error:
            raise ValidationError({"parameters": [f"{name}: {error}"]}) from None
    return declared


@transaction.atomic
def save_command(command: Command, changes: Mapping[str, Any], actor: str) -> Command:
    """Apply the changes, declaring any placeholder that `parameters` leaves out."""
    if command.builtin:
        raise ValidationError({"name": ["A built-in command cannot be changed."]})
    declared = _definitions(command, changes.get("parameters", command.parameters))
    for field in ("name", "description", "language", "content"):
        setattr(command, field, changes.get(field, getattr(command, field)))
    command.content = tidy(command.content)
    try:
        if not command.content.strip():
            raise ScriptError("The script is empty.")
        script = read_script(command.language, command.content)
        if "parameters" not in changes:
            declared = {name: p for name, p in declared.items() if name in script.names}
        for name in script.names:
            declared.setdefault(name, suggest(name, script))
        check_hazards(script, list(declared.values()))
    except ScriptError as error:
        raise ValidationError({"content": [str(error)]}) from None
    if len(declared) > MAX_PARAMETERS:
        raise ValidationError({"parameters": [f"A command takes at most {MAX_PARAMETERS}."]})
    action = "command.edit" if command.pk else "command.create"
    command.parameters = [asdict(parameter) for parameter in declared.values()]
    command.updated_by = actor
    command.save()
    audit.record(actor, action, command, language=command.language, content=command.content)
    return command


@transaction.atomic
def clone_command(command: Command, actor: str) -> Command:
    if command.builtin:
        raise ValidationError({"name": ["A built-in command has no script to copy."]})
    changes = {
        "name": f"{command.name[:190]} (copy)",
        "description": command.description,
        "language": command.language,
        "content": command.content,
        "parameters": command.parameters,
    }
    return save_command(Command(), changes, actor)


@transaction.atomic
def delete_command(command: Command, actor: str) -> None:
    if command.builtin:
        raise ValidationError({"name": ["A built-in command cannot be deleted."]})
    audit.record(actor, "command.delete", command)
    command.delete()


def prepare_work(command: Command, given: Mapping[str, Any]) -> tuple[dict, dict]:
    """Return what an agent is sent, and the parameters as people may see them."""
    parameters = parameters_of(command)
    values = read_values(parameters, given)
    public = {p.name: shown(p, values[p.name]) for p in parameters}
    secrets = set().union(*(secrets_of(p, values[p.name]) for p in parameters))
    work: dict[str, Any] = {"kind": command.language, "secrets": sorted(secrets)}
    if command.builtin:
        plain = {name: value.value for name, value in values.items()}
        if plain.get(builtins.WORKSPACES) is not None:
            public[builtins.WORKSPACES] = _public_workspaces(plain[builtins.WORKSPACES])
            entries = entries_of(plain[builtins.WORKSPACES])
            if (completed := [_with_login(entry) for entry in entries]) != entries:
                plain[builtins.WORKSPACES] = completed
                work["secrets"] = sorted(secrets | embedded_secrets(json.dumps(completed)))
        return {**work, "name": command.slug, "parameters": plain}, public
    try:
        script = read_script(command.language, content := tidy(command.content))
        check_hazards(script, parameters)
    except ScriptError as error:
        raise ValidationError({"command": [f"Edit this command first. {error}"]}) from None
    references = script.references.items()
    if command.language == Language.SHELL:
        work["values"] = {reference: values[name].text for reference, name in references}
    else:
        work["values"] = {reference: asdict(values[name]) for reference, name in references}
        work["source"] = content
    return {**work, "script": script.text}, public


def _with_login(entry: dict[str, Any]) -> dict[str, Any]:
    """No page shows the local Prometheus's password, so its address alone must do."""
    [workspace] = parse_workspaces(entry)
    login = login_for(workspace.url)
    if not login or workspace != Workspace(workspace.url):
        return entry
    return {**entry, "user": login[0], "passwd": login[1]}


def _public_workspaces(entries: Any) -> list[dict[str, str]]:
    try:
        workspaces = parse_workspaces(entries)
    except ConfigError as error:
        raise ValidationError({"parameters": {builtins.WORKSPACES: [f"List: {error}."]}}) from None
    return [
        {"url": w.name, **({"user": w.user, "passwd": MASK} if w.user else {})} for w in workspaces
    ]
