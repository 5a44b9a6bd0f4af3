// Behaviours that any page enables with a data attribute.

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !window.confirm(question)) event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  const selectAll = target.form?.querySelector("[data-select-all]");
  if (target === selectAll) {
    for (const checkbox of target.form.elements) {
      if (checkbox.name === target.dataset.selectAll) checkbox.checked = target.checked;
    }
  } else if (selectAll?.dataset.selectAll === target.name && !target.checked) {
    // It can stand for images on other pages, so it must not stay checked without this one.
    selectAll.checked = false;
  }
});

document.addEventListener("click", async ({ target }) => {
  if (target.closest("[data-print]")) window.print();
  const button = target.closest("[data-copy]");
  if (!button) return;
  const source = document.querySelector(button.dataset.copy);
  // Selected too, because browsers offer no clipboard over plain HTTP.
  window.getSelection().selectAllChildren(source);
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(source.textContent.trim());
    button.textContent = "Copied";
  }
});

// A table that scrolls sideways must be reachable by keyboard.
function makeScrollableTablesFocusable() {
  for (const wrapper of document.querySelectorAll(".table-wrap")) {
    if (wrapper.scrollWidth > wrapper.clientWidth) wrapper.tabIndex = 0;
  }
}
for (const name of ["load", "resize", "htmx:afterSettle"]) {
  window.addEventListener(name, makeScrollableTablesFocusable);
}
document.addEventListener("toggle", makeScrollableTablesFocusable, true);

// Replace a fragment that fails to load, so that no placeholder or stale content remains.
// A poll retries instead, unless its subject is gone: removing the element stops it.
for (const name of ["htmx:responseError", "htmx:sendError"]) {
  document.addEventListener(name, ({ detail: { elt, target, xhr } }) => {
    if (!elt.matches("[hx-trigger*=every]")) {
      target.innerHTML = '<p class="notice bad" role="alert">This part could not be loaded. Reload the page.</p>';
    } else if ([403, 404].includes(xhr.status)) {
      (elt.closest(".job") ?? elt).outerHTML =
        '<p class="notice warn" role="alert">This has been deleted, or is no longer shared with you.</p>';
    }
  });
}

// Replace an image that fails to load with its sibling error message.
function replaceBrokenImages() {
  for (const note of document.querySelectorAll("[data-if-broken]")) {
    const image = note.parentElement.querySelector("img");
    if (image?.complete && !image.naturalWidth) {
      note.hidden = false;
      note.parentElement.replaceChildren(note);
    }
  }
}
document.addEventListener("error", replaceBrokenImages, true);
replaceBrokenImages();
