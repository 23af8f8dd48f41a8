// The saved chart's form: its list of metrics, its live preview, and the labels seen in that.

import { boardOf } from "../charts/board.js";
import { debounced, el, fill } from "../charts/dom.js";

const MOST_VALUES = 6;
const form = document.querySelector("[data-chart-form]");
const board = boardOf(document.querySelector("[data-board]"));
const search = form.querySelector('[type="search"]');
const choices = form.querySelector(".metric-choices");
const { title, filters } = form.elements;
const seen = new Map();
let suggestedTitle = "";

const boxes = () => [...choices.querySelectorAll("input")];
const chosen = () => new FormData(form).getAll("metrics");

function preview() {
  if (title.value === suggestedTitle) title.value = suggestedTitle = chosen().join(", ").slice(0, title.maxLength);
  const fields = new URLSearchParams(new FormData(form));
  for (const name of ["csrfmiddlewaretoken", "scope"]) fields.delete(name);
  const url = `${form.dataset.previewUrl}?${fields}`;
  if (url === board.url) return;
  document.querySelector("[data-no-preview]").hidden = chosen().length > 0;
  board.url = url;
  board.setPanels(chosen().length ? [{ id: "chart-preview", title: title.value }] : []);
  board.reload();
}

function narrowChoices() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const box of boxes()) {
    box.closest("label").hidden = !box.checked && !words.every((word) => box.value.toLowerCase().includes(word));
  }
}

function chooseTyped() {
  const name = search.value.trim();
  let box = boxes().find((each) => each.value === name) ?? boxes().find((each) => !each.checked && !each.closest("label").hidden);
  if (!box) {
    box = el("input", { class: "form-check-input", type: "checkbox", name: "metrics", value: name });
    choices.prepend(el("label", { class: "form-check" }, box, el("span", { class: "form-check-label" }, name)));
  }
  box.checked = true;
  search.value = "";
  narrowChoices();
  preview();
}

function showLabels({ detail }) {
  for (const series of detail.panels.flatMap((panel) => panel.series).filter((one) => !one.axis)) {
    for (const [name, value] of Object.entries(series.labels)) seen.set(name, (seen.get(name) ?? new Set()).add(value));
  }
  seen.delete("task");
  const texts = [...seen].flatMap(([name, values]) => [...values].slice(0, MOST_VALUES).map((value) => `${name}=${value}`));
  const add = (text) => {
    filters.value = `${filters.value.trim()}\n${text}`.trim();
    preview();
  };
  fill(document.querySelector("[data-labels]"), texts.length > 0 && [
    el("span", {}, "Add a filter:"),
    texts.map((text) => el("button", { type: "button", click: () => add(text) }, text)),
  ]);
}

search.addEventListener("input", narrowChoices);
search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  if (search.value.trim()) chooseTyped();
});
choices.addEventListener("change", () => seen.clear());
form.addEventListener("input", debounced(preview, 250));
board.element.addEventListener("board:reply", showLabels);
preview();
