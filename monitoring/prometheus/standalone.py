"""A signal as PromQL that stands alone, for Grafana and for people to copy.

It reads the same metrics in the same units. It cannot know placements or a dead GPU.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from monitoring.catalogue import Spellings, spelled
from monitoring.catalogue.types import Exporter, Per, Signal, Source
from monitoring.catalogue.vendors import VENDORS, labels_for
from monitoring.frames.resample import Reading
from monitoring.promql import Matcher, quote, selector

MatchersFor = Callable[[Source], Sequence[Matcher] | None]

# Queries name every vendor's devices as the first one does.
[GPU_LABEL], [MIG_LABEL] = VENDORS[0].labels.gpu, VENDORS[0].labels.mig
_HOST = ("instance", "node")
_GPU = (*_HOST, *labels_for("host"), GPU_LABEL)
_IDENTITY = {
    Per.GPU: (*_GPU, MIG_LABEL),
    Per.CARD: _GPU,
    Per.PORT: (*_HOST, "device", "port"),
    Per.MOUNT: _HOST,
    Per.NODE: _HOST,
    Per.POD: ("namespace", "pod"),
}


def signal_promql(
    signal: Signal,
    matchers: MatchersFor = lambda source: (),
    *,
    names: Spellings | None = None,
    window: str = "2m",
    step: str = "",
    keep: Sequence[str] = (),
) -> str:
    """Return a series for each device.

    `matchers` narrows a source, or rules it out with None. `names` are the metrics that the site
    has, and `keep` the labels to keep besides the device's own. Given the `step` between points,
    each error counts at one point, and not at all those within `window` of it.
    """
    if signal.formula:
        inputs = (
            signal_promql(each, matchers, names=names, window=window, step=step, keep=keep)
            for each in signal.formula.inputs
        )
        return signal.formula.promql.format(*(f"({text})" for text in inputs))
    usable = [source for source in signal.sources if matchers(source) is not None]
    sources = usable if names is None else spelled(usable, names)
    sources = (
        sources
        or [s for s in usable if s.exporter is not Exporter.AGENT][:1]
        or [signal.sources[0]]
    )
    labels = [*_IDENTITY[signal.per], *keep, *filter(None, [signal.split_label])]
    for source in sources:
        if source.exporter is Exporter.CGROUP:
            labels += ["instance", source.job_label]
        elif source.exporter is Exporter.WRAPPER:
            labels += ["trainvitals_task", "trainvitals_pod"]
    by = ", ".join(dict.fromkeys(labels))
    by_part = ", ".join(dict.fromkeys([*labels, *signal.part_labels]))
    parts: dict[str, list[str]] = {}
    for source in sources:
        text = _named(
            source, partial(_source, signal, source, window, step), matchers(source) or (), names
        )
        how = signal.combine if source.part_labels else "max"
        parts.setdefault(source.part, []).append(f"{how} by ({by_part}) ({text})")
    joined = {part: " or ".join(texts) for part, texts in parts.items()}
    if len(joined) > 1:
        marked = (
            f'label_replace({text}, "part", {quote(part)}, "", "")' for part, text in joined.items()
        )
        return f"{signal.combine} by ({by}) ({' or '.join(marked)})"
    [text] = joined.values()
    return f"{signal.combine} by ({by}) ({text})" if signal.part_labels else text


def _named(
    source: Source,
    text_for: Callable[[Sequence[Matcher]], str],
    matchers: Sequence[Matcher],
    names: Spellings | None,
) -> str:
    """Give another vendor's series the labels that say which card and instance they are."""
    vendor = next((each for each in VENDORS[1:] if each.exporter == source.program), None)
    if vendor is None:
        return text_for(matchers)
    index, whole, choices = vendor.labels.gpu[0], vendor.whole, []
    if whole or not vendor.cards:
        choices.append(
            renamed(text_for([*matchers, whole] if whole else matchers), index, GPU_LABEL)
        )
    if vendor.cards:
        key = f"instance, {vendor.joined_by}"
        cards = spelled([vendor.cards], names or {}) or [vendor.cards]
        listed = " or ".join(selector(each.metric, [*each.match, *matchers]) for each in cards)
        indices = renamed(f"0 * max by ({key}, {index}) ({listed})", index, GPU_LABEL)
        split = text_for([*matchers, whole.negated()] if whole else matchers)
        joined = f"({split}) + on ({key}) group_left ({GPU_LABEL}) topk by ({key}) (1, {indices})"
        choices.append(renamed(joined, vendor.labels.mig[0], MIG_LABEL))
    return " or ".join(choices)


def renamed(text: str, label: str, name: str) -> str:
    return f'label_replace({text}, {quote(name)}, "$1", {quote(label)}, "(.*)")'


def _source(
    signal: Signal, source: Source, window: str, step: str, matchers: Sequence[Matcher]
) -> str:
    text: str = selector(source.metric, [*source.match, *matchers])
    if source.zero_unless:
        counted = selector(source.metric, [*source.match, *matchers, source.zero_unless])
        text = f"({counted} or 0 * {text})"
    if (source.reading or signal.reading) is Reading.RATE:
        text = f"rate({text}[{window}])"
    elif signal.reading is Reading.INCREASE and step:
        before = f"last_over_time({text}[{window}] offset {step}) or min_over_time({text}[{step}])"
        text = f"(last_over_time({text}[{window}]) - ({before}) >= 0)"
    elif signal.reading is Reading.INCREASE:
        text = f"increase({text}[{window}])"
    if source.reduce:
        text = f"{source.reduce} without ({', '.join(source.reduced_labels)}) ({text})"
    if source.equals is not None:
        text = f"({text} == bool {source.equals})"
    elif source.any_bits:
        bits = [1 << place for place in range(16) if source.any_bits >> place & 1]
        text = f"({' + '.join(f'floor({text} / {bit}) % 2' for bit in bits)} > bool 0)"
    elif source.zero_is_blank:
        text = f"({text} != 0)"
    elif source.elapsed:
        text = f"(time() - {text})"
    if source.factor != 1:
        text = f"{text} * {source.factor:.10g}"
    if math.isfinite(source.at_most):
        text = f"clamp_max({text}, {source.at_most:g})"
    if source.offset:
        text = f"{source.offset:g} + {text}"
    return f"{text} <= {signal.plausible[1]:.13g}" if math.isfinite(signal.plausible[1]) else text
