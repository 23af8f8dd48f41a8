// The dashboards' small forms: they keep the range that is on screen, and close like menus.

import { dismissable } from "../charts/dom.js";
import { parameter } from "../charts/view.js";

// The range lives in the URL, and may have changed since the form was rendered.
document.querySelector("main").addEventListener("formdata", ({ formData }) => {
  for (const name of ["start", "end", "tz", "refresh"]) {
    if (parameter(name)) formData.set(name, parameter(name));
    else formData.delete(name);
  }
}, true);

for (const picker of document.querySelectorAll(".dash-picker")) dismissable(picker);

for (const fieldset of document.querySelectorAll("fieldset[data-most]")) {
  const limit = () => {
    const full = fieldset.querySelectorAll(":checked").length >= fieldset.dataset.most;
    for (const box of fieldset.querySelectorAll("input")) box.disabled = full && !box.checked;
  };
  fieldset.addEventListener("change", limit);
  limit();
}
