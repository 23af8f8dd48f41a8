// Builds elements. Strings only ever become text nodes, so users' text stays text.

export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Text with `backticks` around code, as the API's messages have it. */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? el("code", {}, part) : part));
}

/** Text to copy, as in partials/_copy.html. */
export function copyable(text) {
  const button = el("button", { type: "button", class: "btn btn-sm", "data-copy": true }, el("span", { "aria-live": "polite" }, "Copy"));
  return el("div", { class: "tv-copy" }, el("pre", { tabindex: 0 }, text), button);
}

export function icon(name) {
  const svg = document.querySelector(".tv-icon").cloneNode(true);
  svg.setAttribute("class", "icon tv-icon");
  svg.firstChild.setAttribute("href", svg.firstChild.getAttribute("href").replace(/#.*/, `#${name}`));
  return svg;
}

/** Closes a <details> menu on Escape and on a click elsewhere. */
export function dismissable(details) {
  document.addEventListener("pointerdown", (event) => {
    if (!details.contains(event.target)) details.open = false;
  });
  details.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    details.open = false;
    details.querySelector("summary").focus();
  });
}

export function debounced(action, milliseconds) {
  let timer;
  return (...parameters) => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds, ...parameters);
  };
}
