// A grid of charts, fed by any URL that answers in the shape of the metrics API.
//
// Given a list of panels it asks for each by itself, visible ones first; otherwise one request
// brings them all. It fires `board:reply` and `board:events`, with the reply as their detail.

import { el } from "./dom.js";
import { HeatmapCard, heatmapPanel } from "./heatmap-card.js";
import { LineCard } from "./line-card.js";
import { onThemeChange } from "./plot.js";
import { explainEmpty, isCommon, isQuiet, isUniversal } from "./reasons.js";
import { getJson, withParameters } from "./request.js";
import { parseTime } from "./time.js";
import * as view from "./view.js";

const AT_ONCE = 3;
const ASK_AGAIN_MS = 1500;
const RECHECK_MS = 25_000;
const MOST_EVENT_PAGES = 5;
const boards = new WeakMap();

export function boardOf(element) {
  if (!boards.has(element)) boards.set(element, new Board(element));
  return boards.get(element);
}

function windowOf({ start, end, timestamps, step }) {
  const window = [parseTime(start ?? timestamps[0] - step), parseTime(end ?? timestamps.at(-1))];
  return window[0] < window[1] ? window : null;
}

/** One request, and what its last answer was. Without a panel it brings all of them. */
const newFeed = (panel) => ({ panel, due: true, running: null, answeredAt: 0, answeredUrl: null, empty: [], archived: false });

class Board {
  events = [];
  #cards = new Map();
  #feeds = [];
  #eventsFeed = newFeed(null);
  #explained = "";
  #expanded = view.parameter("panel");
  /** Until the first pass is over, charts off screen load too, so that empty ones fold early. */
  #eager = true;
  /** The reply with every panel, where the console has drawn them ahead. */
  #ahead = null;

  constructor(element) {
    this.element = element;
    this.url = element.dataset.url;
    this.elapsed = "elapsed" in element.dataset;
    this.parts = Object.fromEntries([...element.querySelectorAll(":scope > [data-part]")].map((part) => [part.dataset.part, part]));
    this.sight = new IntersectionObserver((entries) => this.#see(entries), { rootMargin: "80px" });
    this.sizes = new ResizeObserver((entries) => entries.forEach(({ target }) => this.#cardAt(target)?.redraw()));

    const { start, end } = view.range();
    if ("drawnAhead" in element.dataset && !start && !end) this.#ahead = getJson(this.url).catch(() => null);
    const listed = element.querySelector('script[type="application/json"]');
    if (listed) this.setPanels(JSON.parse(listed.textContent));
    else this.#feeds = [newFeed(null)];
    const restyle = () => this.#cards.forEach((card) => card.data && card.show(card.data));
    onThemeChange(restyle);
    view.on("zone", restyle);
    view.on("range", () => this.reload());
    view.on("refresh", ({ automatic }) => this.#refresh(automatic));
    if (!listed) this.#pump();
  }

  /** Shows these `{id, title}` in this order, keeping the charts that are already there. */
  setPanels(panels) {
    const before = new Map(this.#feeds.map((feed) => [feed.panel?.id, feed]));
    const ordered = panels.toSorted((a, b) => (b.id === this.#expanded) - (a.id === this.#expanded));
    this.#feeds = ordered.map((panel) => before.get(panel.id) ?? newFeed(panel));
    for (const feed of before.values()) if (!this.#feeds.includes(feed)) feed.running?.abort();
    this.#arrange(ordered);
    this.#explain();
    // New cards are asked for once the observer has said which of them are on screen.
    this.element.setAttribute("aria-busy", this.#feeds.some((feed) => feed.running || !feed.answeredAt));
  }

  setUrl(url) {
    this.url = url;
    this.reload();
  }

  /** Drops the requests under way and asks for everything again. */
  reload() {
    this.#ahead = null;
    for (const feed of [...this.#feeds, this.#eventsFeed]) {
      feed.running?.abort();
      for (const panel of feed.empty.filter((empty) => !isQuiet(empty))) this.#cards.get(panel.id)?.setWaiting(true);
      Object.assign(feed, { due: true, running: null, empty: feed.empty.filter(isQuiet) });
    }
    for (const card of this.#cards.values()) card.isStale = true;
    this.#explain();
    this.#pump();
  }

  expand(id) {
    this.#expanded = id;
    view.update({ panel: id }, { replace: true });
    for (const card of this.#cards.values()) card.setExpanded(card.id === id);
    this.#cards.get(id)?.element.scrollIntoView({ block: "nearest" });
  }

  /** Where a device with these labels has its own charts, if anywhere. */
  placeUrl({ pod, node, url }) {
    const { podUrl, nodeUrl } = this.element.dataset;
    const target = url || (pod && podUrl && withParameters(podUrl, { pod })) || (node && nodeUrl && withParameters(nodeUrl, { node }));
    return target ? view.keepingView(target) : null;
  }

  #cardAt(element) {
    return this.#cards.get(element.closest("[data-panel]").dataset.panel);
  }

  #card(Kind, panel) {
    if (!this.#cards.has(panel.id)) {
      const card = new Kind(this, panel);
      card.setExpanded(panel.id === this.#expanded);
      this.#cards.set(panel.id, card);
      this.sight.observe(card.element);
      this.sizes.observe(card.parts.plot);
    }
    return this.#cards.get(panel.id);
  }

  #drop(id) {
    const card = this.#cards.get(id);
    if (!card) return;
    this.sight.unobserve(card.element);
    this.sizes.unobserve(card.parts.plot);
    this.#cards.delete(id);
    card.remove();
  }

  #arrange(panels) {
    const cards = panels.flatMap((panel) => {
      const own = this.#card(LineCard, panel);
      const mapId = `${panel.id}:heatmap`;
      return panel.heatmap || this.#cards.has(mapId) ? [own, this.#card(HeatmapCard, { id: mapId, title: panel.title })] : [own];
    });
    for (const [id, card] of this.#cards) if (!cards.includes(card)) this.#drop(id);
    const { grid } = this.parts;
    cards.forEach((card, index) => grid.children[index] === card.element || grid.insertBefore(card.element, grid.children[index] ?? null));
  }

  #see(entries) {
    for (const { target, isIntersecting } of entries) {
      const card = this.#cardAt(target);
      if (!card) continue;
      card.visible = isIntersecting;
      card.drawIfDue();
    }
    this.#pump();
  }

  #isVisible({ panel }) {
    return !panel || [panel.id, `${panel.id}:heatmap`].some((id) => this.#cards.get(id)?.visible);
  }

  #refresh(automatic) {
    this.#ahead = null;
    for (const feed of [...this.#feeds, this.#eventsFeed]) {
      // A live view asks every other second, but not for what seldom changes.
      const seldom = feed === this.#eventsFeed || feed.empty.some((panel) => panel.no_data.reason !== "waiting-for-data");
      if (!automatic || (!feed.running && !(seldom && Date.now() - feed.answeredAt < RECHECK_MS))) feed.due = true;
    }
    this.#pump();
  }

  #pump() {
    const running = () => this.#feeds.filter((feed) => feed.running);
    const waiting = this.#feeds.filter((feed) => feed.due && !feed.running).sort((a, b) => a.answeredAt - b.answeredAt);
    for (const feed of waiting.filter((feed) => this.#isVisible(feed))) {
      if (running().length < AT_ONCE) this.#run(feed, (signal) => this.#loadPanels(feed, signal));
    }
    const events = this.#eventsFeed;
    if (events.due && !events.running && this.element.dataset.eventsUrl) this.#run(events, (signal) => this.#loadEvents(signal));
    const eager = this.#eager && !("lazy" in this.element.dataset);
    for (const feed of waiting.filter((feed) => feed.due && (eager || feed.empty.length))) {
      if (running().length < AT_ONCE - 1 && !running().some((other) => this.#isVisible(other))) {
        this.#run(feed, (signal) => this.#loadPanels(feed, signal));
      }
    }
    if (this.#feeds.every((feed) => feed.answeredAt)) this.#eager = false;
    this.element.setAttribute("aria-busy", running().length > 0);
  }

  async #run(feed, load) {
    const running = new AbortController();
    Object.assign(feed, { due: false, running });
    try {
      await load(running.signal);
    } catch (error) {
      if (!running.signal.aborted) throw error;
    } finally {
      if (!running.signal.aborted) Object.assign(feed, { running: null, answeredAt: Date.now() });
      this.#pump();
    }
  }

  async #loadPanels(feed, signal) {
    const url = withParameters(this.url, { ...view.range(), ...(feed.panel && { panel: feed.panel.id }) });
    let reply;
    try {
      const all = await this.#ahead;
      signal.throwIfAborted();
      reply = all ? { ...all, panels: all.panels.filter(({ id }) => id === feed.panel.id) } : await getJson(url, signal);
    } catch (error) {
      signal.throwIfAborted();
      this.#fail(feed, error, url);
      return this.#explain();
    }
    const window = windowOf(reply);
    if (window) view.noteWindow(...window);
    if (!feed.panel) this.#arrange(reply.panels);
    Object.assign(feed, { answeredUrl: url, archived: reply.archived, empty: [] });
    for (const panel of reply.panels) this.#show(feed, { panel: { notices: [], ...panel }, timestamps: reply.timestamps, step: reply.step, window });
    if (feed.panel && feed.empty.some(isUniversal)) this.#emptyOthers(feed);
    this.#explain();
    this.element.dispatchEvent(new CustomEvent("board:reply", { bubbles: true, detail: reply }));
  }

  #emptyOthers({ panel, empty: [{ no_data }] }) {
    for (const feed of this.#feeds.filter((other) => other.panel !== panel)) {
      feed.running?.abort();
      Object.assign(feed, { due: false, running: null, answeredAt: Date.now(), empty: [{ ...feed.panel, no_data }] });
      this.#cards.get(feed.panel.id).setWaiting(false);
      this.#drop(`${feed.panel.id}:heatmap`);
    }
  }

  #show(feed, data) {
    const { panel } = data;
    const card = this.#cards.get(panel.id);
    if (!card) return;
    const loading = panel.notices.find((notice) => notice.kind === "loading");
    if (loading) {
      setTimeout(() => {
        feed.due = true;
        this.#pump();
      }, ASK_AGAIN_MS);
    }
    card.isStale = false;
    // An empty chart stays where it has a span to shade, or is the way to its own settings.
    const stays = loading || panel.no_data?.reason === "profiling-paused" || panel.links;
    card.element.hidden = Boolean(panel.no_data) && !stays;
    if (card.element.hidden) feed.empty.push(panel);
    if (card.element.hidden || !data.window || (loading && panel.no_data)) card.showMessage("loading", loading && el("p", {}, loading.message));
    else card.show(data);

    const mapId = `${panel.id}:heatmap`;
    if (!card.data || !(panel.heatmap?.rows.length > 1)) return this.#drop(mapId);
    const map = this.#card(HeatmapCard, { id: mapId });
    if (!map.element.isConnected) card.element.after(map.element);
    map.isStale = false;
    map.show({ ...data, panel: heatmapPanel(panel) });
  }

  #fail(feed, error, url) {
    const own = (card) => !feed.panel || [feed.panel.id, `${feed.panel.id}:heatmap`].includes(card.id);
    const cards = [...this.#cards.values()].filter(own);
    if (feed.answeredUrl === url && cards.some((card) => card.data)) {
      return cards.forEach((card) => card.showNotes([{ kind: "warning", message: `Not refreshed. ${error.message}` }]));
    }
    // What ails every chart alike is said once; any other failure stays in its own chart.
    const reason = error.status === 503 ? "prometheus-unavailable" : (error.status === 400 || !feed.panel) && "bad-request";
    const action = error.status === 400 && view.range().start ? { label: "Reset the range" } : null;
    feed.empty = reason ? [{ title: "", ...feed.panel, no_data: { reason, message: error.message, action } }] : [];
    const retry = () => {
      feed.due = true;
      this.#pump();
    };
    for (const card of cards) {
      if (card instanceof HeatmapCard) {
        this.#drop(card.id);
        continue;
      }
      card.element.hidden = Boolean(reason);
      card.isStale = false;
      card.showMessage("failed", el("p", {}, error.message), el("button", { type: "button", class: "btn btn-sm", click: retry }, "Try again"));
    }
  }

  #explain() {
    const empty = this.#feeds.flatMap((feed) => feed.empty);
    const common = [...this.#cards.values()].flatMap((card) => (card.isStale ? null : card.data?.panel.notices.filter(isCommon)) ?? []);
    const alone = [...this.#cards.values()].every((card) => card.element.hidden);
    this.parts.archived.hidden = !this.#feeds.some((feed) => feed.archived);
    this.parts.unmarked.hidden = alone || !this.parts.unmarked.textContent;
    // Rebuilding the same text at every refresh would undo a reader's selection.
    const explained = JSON.stringify([alone, [...new Set(common.map((notice) => notice.message))], empty.map((panel) => [panel.title, panel.no_data])]);
    if (explained !== this.#explained) explainEmpty(empty, common, { above: this.parts.reasons, below: this.parts.folded, alone });
    this.#explained = explained;
  }

  async #loadEvents(signal) {
    let reply = { results: [], next: withParameters(this.element.dataset.eventsUrl, view.range()) };
    try {
      for (let page = 0; reply.next && page < MOST_EVENT_PAGES; page++) {
        const more = await getJson(withParameters(reply.next, {}), signal);
        reply = { ...reply, ...more, results: reply.results.concat(more.results) };
      }
    } catch (error) {
      signal.throwIfAborted();
      reply = { results: [], error: error.message };
    }
    this.events = reply.results = reply.results.map((event) => ({ ...event, at: parseTime(event.time) }));
    this.parts.unmarked.textContent = reply.error ? `Events are not marked on the charts. ${reply.error}` : "";
    this.#explain();
    for (const card of this.#cards.values()) card.showMarks();
    this.element.dispatchEvent(new CustomEvent("board:events", { bubbles: true, detail: reply }));
  }
}
