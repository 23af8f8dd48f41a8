"""The forms of Settings, Task sources. Each `save` returns the sentence to show."""

import csv
import re
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Any

from django import forms
from django.db import transaction
from django.http import QueryDict
from django.utils import timezone

from common.formats import counted
from tasks.endpoints import format_endpoints, parse_endpoints
from tasks.models import Cluster, MonitorDefault, Source, Team, TeamMapping
from tasks.reporting import map_teams
from tasks.reporting.teams import MAX_TEAM_NAME
from tasks.sources import conf
from tasks.sources.errors import SourceError
from tasks.sources.kubernetes.sync import KINDS, connect
from tasks.sources.state import load_history_again, source_of, switch, update
from tasks.sources.workloads import DEFAULT_LABELS, LENDERS, NO_LENDERS, LabelRules

OFF = "off"
MAX_LINES = 2000
_LABEL = re.compile(r"([a-z0-9.-]{1,253}/)?[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


def _lines(rows: int, placeholder: str = "") -> forms.Textarea:
    own = {"spellcheck": "false", "autocomplete": "off", "class": "font-monospace"}
    return forms.Textarea({"rows": rows, "placeholder": placeholder, **own})


class SourceForm(forms.Form):
    kind: str = Source.PROMETHEUS

    def __init__(self, cluster: Cluster, data: QueryDict | None, name: str) -> None:
        self.cluster = cluster
        self.source = source_of(cluster, self.kind)
        super().__init__(data, prefix=name, initial=self.stored())

    def stored(self) -> dict[str, Any]:
        options = self.source.options
        return {**options, "access": options.get("access") if self.source.enabled else OFF}

    def save(self) -> str:
        raise NotImplementedError


class PrometheusForm(SourceForm):
    enabled = forms.BooleanField(label="Find tasks in Prometheus", required=False)
    days = forms.IntegerField(
        label="Days of history to load again",
        help_text="Leave it empty unless you want older tasks, or have changed the labels.",
        required=False,
        min_value=1,
        max_value=400,
    )

    tasks = forms.MultipleChoiceField(
        label="Count these as tasks after all",
        help_text="Slurm's jobs were seen in their pods, so they are taken for infrastructure.",
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )

    def __init__(self, cluster: Cluster, data: QueryDict | None, name: str) -> None:
        super().__init__(cluster, data, name)
        self.lenders = {"/".join(each): each for each in self.source.summary.get(LENDERS, ())}
        field: Any = self.fields["tasks"]
        field.choices = [(name, name) for name in self.lenders]

    def stored(self) -> dict[str, Any]:
        overruled = ["/".join(each) for each in self.source.options.get(NO_LENDERS, ())]
        return {"enabled": self.source.enabled, "tasks": overruled}

    def save(self) -> str:
        switch(self.source, enabled=self.cleaned_data["enabled"])
        days = self.cleaned_data["days"]
        if "tasks" in self.changed_data:
            overruled = [self.lenders[name] for name in self.cleaned_data["tasks"]]
            update(self.source, options={**self.source.options, NO_LENDERS: overruled})
            days = days or conf.HISTORY_DAYS.value
        if not self.source.enabled:
            return "Tasks are no longer looked for in Prometheus."
        if days:
            load_history_again(self.source, timezone.now() - timedelta(days=days))
            return f"The last {counted(days, 'day')} will load in the background."
        return "Saved."


class KubernetesForm(SourceForm):
    kind = Source.KUBERNETES
    access = forms.ChoiceField(
        label="Connect",
        widget=forms.RadioSelect,
        choices=[
            (OFF, "Off"),
            ("in-cluster", "From inside the cluster"),
            ("pasted", "With a pasted kubeconfig"),
            ("file", "With a kubeconfig file"),
        ],
    )
    kubeconfig = forms.CharField(
        required=False,
        max_length=100_000,
        widget=_lines(5),
        help_text="Stored encrypted and not shown again. Leave it empty to keep the saved one.",
    )
    path = forms.CharField(
        label="File", required=False, max_length=1000, help_text="On the console's machines."
    )
    context = forms.CharField(
        required=False, max_length=253, help_text="Default: the kubeconfig's current one."
    )

    def clean(self) -> dict[str, Any]:
        given = self.cleaned_data
        # The secret goes back into no page, not even beside an error.
        self.data = {key: value for key, value in self.data.items() if "kubeconfig" not in key}
        if self.errors or given["access"] == OFF:
            return given
        pasted = given["kubeconfig"] or self.source.secrets.get("kubeconfig")
        if given["access"] == "pasted" and not pasted:
            raise forms.ValidationError({"kubeconfig": "Paste a kubeconfig."})
        if given["access"] == "file" and not given["path"]:
            raise forms.ValidationError({"path": "Give the file's path."})
        self._options = {key: given[key] for key in ("access", "path", "context")}
        self._secrets = {"kubeconfig": pasted} if given["access"] == "pasted" else {}
        try:
            with closing(connect(self._options, self._secrets)) as client:
                client.check(KINDS["Pod"][0])
        except SourceError as error:
            raise forms.ValidationError(f"Not saved. {error}") from None
        return given

    def save(self) -> str:
        if self.cleaned_data["access"] == OFF:
            switch(self.source, enabled=False)
            update(self.source, options={**self.source.options, "access": OFF})
            return "Kubernetes is no longer read."
        settings = {"options": self._options, "secrets": self._secrets}
        update(self.source, enabled=True, error="", **settings)
        return "Kubernetes answers. Its tasks arrive within half a minute."


class SlurmForm(SourceForm):
    kind = Source.SLURM
    access = forms.ChoiceField(
        label="Connect",
        widget=forms.RadioSelect,
        choices=[
            (OFF, "Off"),
            ("reporter", "A login node reports"),
            ("commands", "The console runs Slurm's commands"),
        ],
    )
    cpu_jobs = forms.BooleanField(label="Also list jobs that use no GPU", required=False)

    def save(self) -> str:
        enabled = self.cleaned_data["access"] != OFF
        switch(self.source, enabled=enabled)
        update(self.source, options=self.cleaned_data)
        return "Saved." if enabled else "Slurm is no longer read, and its reporters are refused."


class LabelsField(forms.CharField):
    def __init__(self) -> None:
        super().__init__(required=False, max_length=3000, widget=_lines(2))

    def clean(self, value: Any) -> list[str]:
        labels = super().clean(value).removeprefix("\ufeff").replace(",", " ").split()
        for label in labels:
            if not _LABEL.fullmatch(label):
                raise forms.ValidationError(
                    f"“{label[:80]}” is not a label's name, such as example.org/team."
                )
        return list(dict.fromkeys(labels))


class LabelsForm(SourceForm):
    task = LabelsField()
    job = LabelsField()
    team = LabelsField()
    user = LabelsField()

    def stored(self) -> dict[str, Any]:
        labels = LabelRules.of(self.cluster).labels
        return {field: "\n".join(labels[field]) for field in DEFAULT_LABELS}

    def save(self) -> str:
        update(self.source, options={**self.source.options, "labels": self.cleaned_data})
        return "Saved. The labels apply from the next sync."


def _pairs(text: str, example: str) -> Iterator[tuple[int, str, str]]:
    """Read lines of `name = value`, or two columns pasted from a spreadsheet."""
    lines = text.removeprefix("\ufeff").splitlines()
    if len(lines) > MAX_LINES:
        raise forms.ValidationError(f"Give at most {MAX_LINES:,} lines at a time.")
    for number, line in enumerate(lines, start=1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        delimiter = next((sign for sign in "=\t,;" if sign in line.strip(" ")), "")
        cells = (
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if delimiter
            else []
        )
        name, *rest = (cell.strip() for cell in cells or [""])
        if not name or not any(rest):
            raise forms.ValidationError(f"Line {number}: write it as “{example}”.")
        yield number, name, delimiter.join(rest).rstrip(f"{delimiter} ")


class MappingForm(SourceForm):
    rules = forms.CharField(
        label="Map many at once",
        max_length=200_000,
        widget=_lines(3, "nlp-* = nlp\nvision-dev = vision"),
        help_text="One “name = team” on each line, or two columns from a spreadsheet. "
        "A * matches among the names seen so far, later lines win, and new teams are created.",
    )

    def clean_rules(self) -> dict[tuple[str, str], str]:
        known = list(self.cluster.team_mappings.values_list("kind", "name"))
        teams: dict[tuple[str, str], str] = {}
        for number, pattern, team in _pairs(self.cleaned_data["rules"], "nlp-dev = nlp"):
            if len(team) > MAX_TEAM_NAME:
                raise forms.ValidationError(
                    f"Line {number}: a team's name has at most {MAX_TEAM_NAME} characters."
                )
            kind, _, name = pattern.partition(":")
            if kind in TeamMapping.Kind.values and name and len(name) <= 253 and "*" not in name:
                matches = [(kind, name.strip())]
            else:
                matches = [key for key in known if fnmatchcase(key[1], pattern)]
            if not matches:
                raise forms.ValidationError(
                    f"Line {number}: no namespace or account is called “{pattern[:80]}”. "
                    "For one that has no task yet, write namespace:NAME or account:NAME."
                )
            teams |= dict.fromkeys(matches, team)
        return teams

    def save(self) -> str:
        rules = self.cleaned_data["rules"]
        moved = map_teams(self.cluster, rules)
        return f"Mapped {counted(len(rules), 'name')}, which moved {counted(moved, 'task')}."


class MonitorForm(SourceForm):
    defaults = forms.CharField(
        label="Teams' endpoints",
        required=False,
        max_length=200_000,
        widget=_lines(3, "nlp = 8000\nvision = 8000, 9100/stats"),
        help_text="One “team = port/path” on each line. The path defaults to /metrics.",
    )

    def stored(self) -> dict[str, Any]:
        rows = MonitorDefault.objects.select_related("team").order_by("team__name")
        lines = (f"{_quoted(row.team.name)} = {format_endpoints(row.endpoints)}" for row in rows)
        return {"defaults": "\n".join(lines)}

    def clean_defaults(self) -> dict[int, list[dict[str, Any]]]:
        teams = dict(Team.objects.values_list("name", "pk"))
        defaults = {}
        for number, team, text in _pairs(self.cleaned_data["defaults"], "nlp = 8000/metrics"):
            if team not in teams:
                raise forms.ValidationError(f"Line {number}: there is no team “{team[:80]}”.")
            try:
                defaults[teams[team]] = parse_endpoints(text)
            except ValueError as error:
                raise forms.ValidationError(f"Line {number}: {error}") from None
        return defaults

    def save(self) -> str:
        given = self.cleaned_data["defaults"].items()
        with transaction.atomic():
            MonitorDefault.objects.all().delete()
            MonitorDefault.objects.bulk_create(
                MonitorDefault(team_id=team, endpoints=endpoints)
                for team, endpoints in given
                if endpoints
            )
        return "Saved. Running tasks follow with their next sync."


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""')) if re.search(r'^#|[="]', name) else name
