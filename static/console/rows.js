// Adds and removes the rows of partials/_rows.html.

for (const rows of document.querySelectorAll("[data-rows]")) {
  const blank = rows.querySelector("template");
  const add = rows.querySelector("[data-add-row]");
  const limit = () => {
    add.disabled = rows.querySelectorAll("[data-remove-row]").length >= Number(rows.dataset.rows);
  };

  rows.addEventListener("click", ({ target }) => {
    if (target.closest("[data-add-row]")) {
      blank.before(blank.content.cloneNode(true));
      blank.previousElementSibling.querySelector("input").focus();
      limit();
    } else if (target.closest("[data-remove-row]")) {
      target.closest(".tv-row").remove();
      limit();
      add.focus();
    }
  });
  limit();
}
