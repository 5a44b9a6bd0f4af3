// The drop zone: uploads files and directories in chunks, and resumes at the offset that the server reports.

import { CSRF_HEADERS } from "./requests.js";
import { readRange, buildTarParts } from "./upload-tar.js";

export const ARCHIVE = /\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$/i;
const MAX_RETRY_DELAY_MS = 10_000;
const DISK_FULL_STATUS = 507;

async function listFiles(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [{ path: entry.fullPath.slice(1), file }];
  }
  const reader = entry.createReader();
  const results = [];
  // readEntries returns at most 100 entries per call.
  for (;;) {
    const children = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!children.length) return results.flat();
    results.push((await Promise.all(children.map(listFiles))).flat());
  }
}

async function listDroppedFiles(transfer) {
  const results = [...transfer.items].filter((item) => item.kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry();
    const file = item.getAsFile();
    return entry?.isDirectory ? listFiles(entry) : { path: file.name, file };
  });
  return (await Promise.all(results)).flat();
}

// FNV-1a over names, sizes and dates: the same drop resumes even after a reload.
function computeFingerprint(entries) {
  let hash = 0xcbf29ce484222325n;
  for (const { path, file } of entries) {
    for (const character of `${path}/${file.size}/${file.lastModified}/`) {
      hash = BigInt.asUintN(64, (hash ^ BigInt(character.codePointAt(0))) * 0x100000001b3n);
    }
  }
  return hash.toString(16);
}

function suggestName(entries) {
  const rootNames = [...new Set(entries.map(({ path }) => path.split("/")[0]))];
  const archives = rootNames.filter((name) => ARCHIVE.test(name));
  if (archives.length === 1) return archives[0];
  return rootNames.length === 1 ? rootNames[0] : `${entries.length} files`;
}

const formatMegabytes = (bytes) => `${(bytes / 1e6).toLocaleString("en", { maximumFractionDigits: 1 })} MB`;

class DropZone {
  constructor(element) {
    this.element = element;
    this.form = element.closest("form");
    this.transfer = null;
    for (const input of element.querySelectorAll("input[type=file]")) {
      input.addEventListener("change", () => {
        const entries = [...input.files].map((file) => ({ path: file.webkitRelativePath || file.name, file }));
        input.value = "";
        this.uploadAndSubmit(entries);
      });
    }
    // Listen on the document: a drop outside the zone would otherwise navigate to the file.
    document.addEventListener("dragover", (event) => {
      event.preventDefault();
      element.classList.add("is-over");
    });
    document.addEventListener("dragleave", () => element.classList.remove("is-over"));
    document.addEventListener("drop", (event) => {
      event.preventDefault();
      element.classList.remove("is-over");
      this.uploadAndSubmit(listDroppedFiles(event.dataTransfer));
    });
    this.getElement("cancel").addEventListener("click", () => this.cancelUpload());
    for (const button of element.querySelectorAll("[data-upload-discard]")) {
      button.addEventListener("click", async () => {
        await fetch(button.dataset.uploadDiscard, { method: "DELETE", headers: CSRF_HEADERS });
        button.parentElement.remove();
      });
    }
    window.addEventListener("beforeunload", (event) => this.transfer && event.preventDefault());
    window.addEventListener("pageshow", (event) => event.persisted && this.setBusy(false));
  }

  getElement(name) {
    return this.element.querySelector(`[data-upload-${name}]`);
  }

  setBusy(busy, error = "") {
    this.getElement("status").hidden = !busy;
    this.getElement("pickers").hidden = busy;
    for (const notice of this.element.querySelectorAll("[data-upload-interrupted]")) notice.hidden ||= busy;
    this.getElement("error").hidden = !error;
    this.getElement("error").textContent = error;
  }

  async uploadAndSubmit(entries) {
    if (this.transfer || !this.form.reportValidity()) return;
    this.transfer = new AbortController();
    this.url = null;
    this.getElement("text").textContent = "Listing the files…";
    this.setBusy(true);
    try {
      this.form.elements.upload.value = await this.uploadEntries(await entries);
      this.transfer = null;
      this.form.requestSubmit();
    } catch (error) {
      this.setBusy(false, this.transfer.signal.aborted ? "" : error.message);
      this.transfer = null;
    }
  }

  cancelUpload() {
    this.transfer?.abort();
    if (this.url) fetch(this.url, { method: "DELETE", headers: CSRF_HEADERS });
  }

  async uploadEntries(entries) {
    if (!entries.length) throw new Error("That holds no files. Choose a folder or archive of images.");
    entries.sort((a, b) => (a.path < b.path ? -1 : 1));
    const isArchive = entries.length === 1 && ARCHIVE.test(entries[0].path);
    const parts = isArchive ? [entries[0].file] : buildTarParts(entries);
    const size = parts.reduce((sum, part) => sum + (part.size ?? part.length), 0);
    const description = { name: suggestName(entries), size, fingerprint: computeFingerprint(entries) };

    let upload = await this.sendRequest("POST", this.element.dataset.upload, new URLSearchParams(description));
    this.url = upload.url;
    const title = upload.received ? `Resuming ${description.name}` : description.name;
    for (;;) {
      this.getElement("status").querySelector("progress").value = upload.received / size;
      this.getElement("text").textContent = `${title}: ${formatMegabytes(upload.received)} of ${formatMegabytes(size)}`;
      if (upload.received === size) return upload.id;
      const chunk = await readRange(parts, upload.received, upload.received + upload.chunk);
      upload = await this.sendRequest("PUT", `${upload.url}?offset=${upload.received}`, chunk);
    }
  }

  // Retry network errors and 5xx responses, except for a full disk, with exponential backoff, until the upload is cancelled.
  async sendRequest(method, url, body) {
    const { signal } = this.transfer;
    for (let delay = 500; ; delay = Math.min(2 * delay, MAX_RETRY_DELAY_MS)) {
      const response = await fetch(url, { method, body, signal, headers: CSRF_HEADERS }).catch(() => null);
      signal.throwIfAborted();
      if (response && (response.status < 500 || response.status === DISK_FULL_STATUS)) return this.parseResponse(response);
      this.getElement("text").textContent = "The connection dropped. The upload will resume by itself. If you close this page, drop the same files again to resume.";
      await new Promise((resolve) => setTimeout(resolve, delay));
    }
  }

  async parseResponse(response) {
    if (response.status === 413) {
      throw new Error("A proxy in front of this site refused the upload. Ask an admin to raise its request limit.");
    }
    if (!response.headers.get("Content-Type")?.includes("json")) {
      throw new Error("The upload stopped. Reload the page, sign in if asked, and drop the same files to resume.");
    }
    const result = await response.json();
    if (result.error) throw new Error(result.error);
    return result;
  }
}

for (const element of document.querySelectorAll("[data-upload]")) new DropZone(element);
