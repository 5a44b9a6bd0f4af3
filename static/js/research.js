// Optional enhancements of the researcher's pages: an image viewer, a margin preview and form guards.

function openImageDialog(link) {
  const dialog = Object.assign(document.createElement("dialog"), { className: "zoom", ariaLabel: link.title });
  dialog.innerHTML = `<form method="dialog" class="stack tight">
    <img alt=""><div class="row spread"><span class="file small"></span><button class="small">Close</button></div>
  </form>`;
  dialog.querySelector("img").src = link.href;
  dialog.querySelector("span").textContent = link.title;
  dialog.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-zoom]");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  openImageDialog(link);
});

function updateFormState() {
  for (const status of document.querySelectorAll("[data-selection-count]")) {
    const values = new FormData(status.closest("form"));
    const count = Number(values.get("match_count") ?? values.getAll("image_id").length);
    status.textContent = count ? `${count.toLocaleString("en")} ticked` : "";
  }
  for (const button of document.querySelectorAll("[data-requires-selection]")) {
    const selected = new FormData(button.form).getAll(button.dataset.requiresSelection);
    button.disabled = selected.length < Number(button.dataset.minSelected ?? 1);
  }
  for (const form of document.querySelectorAll("[data-margins]")) {
    for (const side of ["left", "top", "right", "bottom"]) {
      form.style.setProperty(`--${side}`, `${Number(form.elements[side].value)}%`);
    }
  }
}
for (const name of ["input", "change", "pageshow"]) window.addEventListener(name, updateFormState);

// Starting a run takes a moment on a large dataset, and a second click would start another.
document.addEventListener("submit", (event) => {
  if (event.defaultPrevented || event.target.method !== "post") return;
  if (event.target.ariaBusy) event.preventDefault();
  event.target.ariaBusy = "true";
});
window.addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});
