// The pod or node picker. htmx searches and pages; this adds the keyboard.

import { dismissable } from "../charts/dom.js";

export function mountPicker(menu) {
  const search = menu.querySelector("input");
  dismissable(menu);
  menu.addEventListener("toggle", () => menu.open && search.focus());
  menu.addEventListener("keydown", (event) => {
    const stops = [search, ...menu.querySelectorAll(".chart-options > :is(a, button)")];
    const at = stops.indexOf(document.activeElement);
    if (event.key === "Enter" && at === 0) stops[1]?.click();
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!move || !menu.open) return;
    event.preventDefault();
    stops[at + move]?.focus();
  });
}
