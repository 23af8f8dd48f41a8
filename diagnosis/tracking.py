"""Keeps a task's findings in step with the episodes that each look at it turns up."""

import math
from collections.abc import Iterable
from dataclasses import asdict, replace
from datetime import UTC, datetime

from diagnosis.detectors import DETECTORS, KINDS
from diagnosis.episodes import Episode
from diagnosis.judge import Judgement, is_in_sight
from diagnosis.models import Finding
from diagnosis.run import Place
from diagnosis.timeline import Loss, Stretch, clipped, gpu_hours, joined_losses, lost_between
from diagnosis.vocabulary import Confidence, Phase, weight
from tasks.models import Node, Task

MOST_SUSPECTS = 64
SLACK_SECONDS = 90
CONTEXT_SECONDS = 600
EXCUSED = "The run has since shown that this was a pause of its own, and no hang."
STARTED = "The run has since made its first step, so this was its start-up."
# By a finding's kind and the phase that all of its time turned out to be.
EXCUSES: dict[tuple[str, ...], str] = {
    ("hang", Phase.PAUSE): EXCUSED,
    ("hang", Phase.STARTING): STARTED,
    ("idle-gpu", Phase.STARTING): STARTED,
}
JUDGED_FIELDS = (
    *("kind", "topic", "severity", "cause", "started_at", "ended_at", "seen_at", "summary"),
    *("closing_summary", "advice", "suspects", "evidence", "effects", "gpu_hours_lost"),
    *("losses", "confidence", "grounds", "reason", "location", "openings"),
)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def nodes_of(finding: Finding) -> set[str]:
    return {suspect["node"] for suspect in finding.suspects if suspect["node"]}


class Tracker:
    """Changes findings in memory; `save` writes them."""

    def __init__(self, task: Task, findings: list[Finding]) -> None:
        self.task, self.findings = task, findings
        self.changed: list[Finding] = []
        self.withdrawn: list[Finding] = []
        self._confirmed: list[Finding] = []
        self.retuned_at = 0.0  # What was found before the thresholds last changed stands.

    @property
    def _judged(self) -> list[Finding]:
        """Those that detectors open and close."""
        return [finding for finding in self.findings if finding.kind in DETECTORS]

    def enter(self, judgement: Judgement) -> None:
        slack = max(SLACK_SECONDS, judgement.clock.step)
        matched: list[Finding] = []
        for episode in sorted(judgement.episodes, key=lambda episode: episode.span.start):
            finding = self._match(episode, slack, matched) or self._new(episode)
            self._update(finding, episode, judgement)
            matched.append(finding)
        self._confirmed += matched
        for finding in self._judged:
            if finding.ended_at is None and not _among(finding, matched):
                causes = [each for each in judgement.episodes if finding.kind in each.effects]
                if causes or _was_watched(finding, judgement):
                    self._close(finding, finding.seen_at)
                for start in (cause.losses[0][0] for cause in causes if cause.losses):
                    _set_losses(finding, lost_between(finding.losses, 0, start))

    def enter_past(self, judgement: Judgement) -> None:
        """Take in a stretch from before the looks so far. It opens and closes nothing."""
        slack = max(SLACK_SECONDS, judgement.clock.step)
        for episode in judgement.episodes:
            ended = replace(episode, span=replace(episode.span, open=False))
            finding = self._match(ended, slack, self.findings) or self._new(ended)
            if finding.seen_at.timestamp() > episode.span.seen:
                finding.started_at = min(finding.started_at, moment(episode.span.start))
                known_from = finding.losses[0][0] if finding.losses else math.inf
                _set_losses(finding, [*lost_between(ended.losses, 0, known_from), *finding.losses])
                self._touch(finding)
            else:
                self._update(finding, ended, judgement)

    def close_all(self, at: datetime) -> None:
        """The task has ended, and its troubles with it."""
        for finding in self.findings:
            if finding.ended_at is None or (finding.ended_at > at and finding.kind in DETECTORS):
                self._close(finding, at)
                _set_losses(finding, lost_between(finding.losses, 0, at.timestamp()))

    def withdraw_unconfirmed(self, judgement: Judgement) -> None:
        """After a fresh look at the whole life, drop what it shows to have been wrong."""
        for finding in self._judged:
            if finding.started_at.timestamp() < self.retuned_at:
                continue
            column = judgement.clock.column(finding.started_at.timestamp())
            # Past retention nothing is seen, and the finding is all that is left.
            in_sight = judgement.sight.any_seen[column] or not judgement.sight.any_held[column]
            if in_sight and judgement.sight.any_seen.any() and not _among(finding, self._confirmed):
                self._withdraw(finding)

    def withdraw_excused(self, stretches: list[Stretch]) -> None:
        """Drop what the run has since shown to be a pause of its own, or its start-up."""
        for finding in self._judged:
            if finding.kind in ("hang", "idle-gpu") and finding.ended_at:
                during = clipped(
                    stretches, finding.started_at.timestamp(), finding.seen_at.timestamp()
                )
                excuse = EXCUSES.get((finding.kind, *{each.phase for each in during}))
                if excuse and finding.grounds != excuse:
                    finding.confidence, finding.grounds = Confidence.POSSIBLE, excuse
                    self._withdraw(finding)

    def withdraw_elsewhere(self, nodes: set[str]) -> None:
        """Drop the findings about nodes that the task turns out not to have run on."""
        for finding in self._judged:
            if nodes_of(finding) and not nodes_of(finding) & nodes:
                self._withdraw(finding)

    def save(self) -> None:
        for finding in self.changed:
            # Someone may have acknowledged or muted it meanwhile.
            finding.save(update_fields=JUDGED_FIELDS if finding.pk else None)
            named = Node.objects.filter(cluster=self.task.cluster_id, name__in=nodes_of(finding))
            finding.nodes.set(named)

    def _withdraw(self, finding: Finding) -> None:
        self._close(finding, finding.ended_at or finding.seen_at)
        _set_losses(finding, [])
        if finding.pk and finding.deliveries.exists():
            return  # People were told of it, and their link must go on working.
        self.findings = [other for other in self.findings if other is not finding]
        self.withdrawn.append(finding)

    def _match(self, episode: Episode, slack: float, taken: list[Finding]) -> Finding | None:
        def touches(finding: Finding) -> bool:
            # An open finding takes up again after a time without data, unless it has just ended.
            waiting = finding.ended_at is None and not _among(finding, taken)
            return episode.span.seen >= finding.started_at.timestamp() - slack and (
                waiting or episode.span.start <= finding.seen_at.timestamp() + slack
            )

        near = [finding for finding in self._judged if touches(finding)]
        same = (f for f in near if _alike(f, episode))
        # A hang goes on after the fault that set it off has left the window.
        cause = (f for f in near if episode.kind in f.effects and not _among(f, taken))
        # An effect was reported first, and now its cause has shown itself.
        effect = (f for f in near if f.kind in episode.effects and f.ended_at is None)
        return next(same, None) or next(cause, None) or next(effect, None)

    def _new(self, episode: Episode) -> Finding:
        start = moment(episode.span.start)
        finding = Finding(task=self.task, kind=episode.kind, started_at=start, seen_at=start)
        finding.severity = episode.severity
        # What was muted stays muted when it comes back.
        if muted := [f for f in self.findings if f.muted_at and _alike(f, episode)]:
            finding.muted_at, finding.muted_by = muted[0].muted_at, muted[0].muted_by
        self.findings.append(finding)
        return finding

    def _update(self, finding: Finding, episode: Episode, judgement: Judgement) -> None:
        clock = judgement.clock
        seen, slack = moment(episode.span.seen), max(SLACK_SECONDS, clock.step)
        earlier = episode.span.start < finding.started_at.timestamp() - slack
        over = finding.ended_at and (seen - finding.seen_at).total_seconds() <= slack
        if over and (not earlier or finding.seen_at.timestamp() < self.retuned_at):
            return
        # As the window slides on, it holds less of the story than the finding already tells.
        whole = episode.span.start <= finding.started_at.timestamp() + slack
        newer_cause = finding.kind in episode.effects and finding.kind != episode.kind
        grew = {*episode.effects} - {*finding.effects} or episode.nodes - nodes_of(finding)
        surer = Confidence.values.index(episode.confidence) - Confidence.values.index(
            finding.confidence
        )
        better = bool(grew) or surer > 0 or episode.location not in ("", finding.location)
        own_kind = finding.kind == episode.kind
        in_context = whole and episode.span.start >= clock.first + CONTEXT_SECONDS
        if not finding.summary or newer_cause or (own_kind and (in_context or earlier or better)):
            _tell(finding, episode)
        _add_losses(finding, episode, max(judgement.progress.settled, self.retuned_at))
        finding.openings += bool(finding.ended_at and episode.span.open)
        finding.severity = max(finding.severity, episode.severity, key=weight)
        finding.started_at = min(finding.started_at, moment(episode.span.start))
        finding.seen_at, finding.ended_at = max(finding.seen_at, seen), None
        if not episode.span.open:
            self._close(finding, finding.seen_at)
        self._touch(finding)

    def _close(self, finding: Finding, at: datetime) -> None:
        finding.started_at = min(finding.started_at, at)
        finding.ended_at, finding.summary = at, finding.closing_summary
        self._touch(finding)

    def _touch(self, finding: Finding) -> None:
        if not _among(finding, self.changed):
            self.changed.append(finding)


def _among(finding: Finding, findings: list[Finding]) -> bool:
    return any(finding is other for other in findings)


def _alike(finding: Finding, episode: Episode) -> bool:
    if (finding.kind, finding.topic) != (episode.kind, episode.topic):
        return False
    per_node = KINDS[finding.kind].per_node or finding.topic == "link"
    if per_node and nodes_of(finding) and episode.nodes:
        return bool(nodes_of(finding) & episode.nodes)
    return True


def _was_watched(finding: Finding, judgement: Judgement) -> bool:
    """Whether its absence means that it has ended. Missing data never does."""
    if judgement.without_own_metrics and "own" in DETECTORS[finding.kind].reads:
        return False
    if judgement.outcomes[finding.kind].impossible or not is_in_sight(finding.kind, judgement):
        return False
    if judgement.sight.dark_now:  # Its own metrics, or its nodes', can still show it to be over.
        return judgement.sight.own_metrics_now and not nodes_of(finding)
    dark = judgement.sight.recently_dark
    return not (dark & nodes_of(finding) if nodes_of(finding) else dark)


def _tell(finding: Finding, episode: Episode) -> None:
    finding.kind, finding.topic, finding.cause = episode.kind, episode.topic, episode.cause
    finding.summary, finding.closing_summary = episode.summary.present, episode.summary.past
    finding.advice = episode.fitting_advice
    finding.confidence, finding.grounds = episode.confidence, episode.grounds
    finding.reason = episode.reason or finding.reason
    finding.location = episode.location[:500] or finding.location
    finding.suspects = [_suspect(place) for place in episode.suspects[:MOST_SUSPECTS]]
    finding.evidence = [asdict(evidence) for evidence in episode.evidence]
    finding.effects = list(dict.fromkeys([*finding.effects, *episode.effects]))


def _add_losses(finding: Finding, episode: Episode, settled: float) -> None:
    """The hours are kept by when they were lost, so no look can count one twice."""
    known, start = finding.losses, max(settled, episode.span.start)
    earlier = lost_between(episode.losses, 0, min(known[0][0], start) if known else start)
    kept, new = lost_between(known, 0, start), lost_between(episode.losses, start, math.inf)
    between = lost_between(episode.losses, kept[-1][1], start) if kept else []
    later = lost_between(known, max(episode.span.seen, start), math.inf)
    _set_losses(finding, [*earlier, *kept, *between, *new, *later])


def _set_losses(finding: Finding, losses: Iterable[Loss]) -> None:
    finding.losses = joined_losses(losses)
    finding.gpu_hours_lost = gpu_hours(finding.losses) or None


def _suspect(place: Place) -> dict[str, str | None]:
    return {name: value or None for name, value in asdict(place).items()}
