"""Runs a Grafana dashboard's queries as Grafana would, since Grafana itself cannot be had here."""

import re

import requests


class Viewer:
    def __init__(self, prometheus_url, dashboard, at=None, **chosen):
        """Variables take the value in `chosen`, else "All", else their first value."""
        self.url, self.at = prometheus_url, at
        self.values = {"__rate_interval": "2m", "__interval": "30s"}
        panels = [panel for panel in dashboard["panels"] if panel["type"] != "row"]
        self.panels = {panel["title"]: panel for panel in panels}
        assert len(self.panels) == len(panels), "Two panels have one title."
        self.session = requests.Session()
        self.session.trust_env = False
        for variable in dashboard["templating"]["list"][1:]:
            options = self._options(variable["query"])
            assert options, f"The variable {variable['name']} has no values."
            every = variable.get("allValue") or "|".join(options).replace(".", "\\\\.")
            usual = every if variable["includeAll"] else options[0]
            self.values[variable["name"]] = chosen.get(variable["name"], usual)

    def _filled(self, text):
        return re.sub(r"\$([a-z_]+)", lambda name: self.values[name[1]], text)

    def _ask(self, path, form):
        reply = self.session.post(f"{self.url}/api/v1/{path}", data=form, timeout=120)
        assert reply.ok, (form, reply.text)
        return reply.json()["data"]

    def _options(self, query):
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
        found = self._ask("series", {"match[]": self._filled(selector)})
        return sorted({labels[label] for labels in found if label in labels})

    def results(self, title):
        """For each of a panel's queries, its (labels, value) pairs."""
        return [
            [
                (each["metric"], float(each["value"][1]))
                for each in self._ask(
                    "query", {"query": self._filled(target["expr"]), "time": self.at}
                )["result"]
            ]
            for target in self.panels[title]["targets"]
        ]

    def value(self, title):
        [[(_, value)]] = self.results(title)
        return value

    def by(self, title, label):
        return {labels.get(label): value for labels, value in self.results(title)[0]}

    def without_data(self):
        return [title for title in self.panels if not all(self.results(title))]
