"use strict";
// The table of cases, the copy buttons, and the dialog that shows one case. address.js says what to show.

const byId = (id) => document.getElementById(id);
const byCase = (selector) => new Map([...document.querySelectorAll(selector)].map((item) => [item.dataset.id, item]));
const table = byId("table");
const dialog = byId("case");
const rows = [...table.tBodies[0].rows];
const headings = [...table.tHead.rows[0].cells];
const templates = byCase("template");
const failures = byCase(".failure");

function filterRows(filter, status) {
  if (byId("filter").value !== filter) byId("filter").value = filter;
  byId("status").value = status;
  if (byId("status").selectedIndex < 0) byId("status").value = ""; // the link was made for another run
  const words = filter.toLowerCase().split(/\s+/);
  const wanted = byId("status").value;
  for (const row of rows) {
    const text = row.dataset.text.toLowerCase();
    const chosen = ["", row.dataset.status, row.dataset.tone].includes(wanted);
    row.hidden = !(chosen && words.every((word) => text.includes(word)));
  }
  byId("shown").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} cases`;
}

function sortKey(row, column) {
  let end = 0;
  const key = [...row.cells].find((cell) => (end += cell.colSpan) > column).dataset.sort;
  if (key === undefined || column < 2) return key;
  return key === "inf" || key === "nan" ? Number.MAX_VALUE : Number(key);
}

// `sort` is a column's key, after a minus sign if descending. Empty cells go last in both directions.
function sortRows(sort) {
  const sign = sort.startsWith("-") ? -1 : 1;
  const heading = headings.find((other) => other.dataset.key === sort.replace(/^-/, ""));
  const order = sign > 0 ? "ascending" : "descending";
  const orderOf = (other) => (other === heading ? order : null);
  if (headings.every((other) => other.ariaSort === orderOf(other))) return;
  for (const other of headings) other.ariaSort = orderOf(other);
  const collator = new Intl.Collator("en", { numeric: true });
  const keyed = rows.map((row) => [heading && sortKey(row, heading.cellIndex), row]);
  keyed.sort(([a], [b]) => {
    if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
    return sign * (typeof a === "string" ? collator.compare(a, b) : a - b);
  });
  table.tBodies[0].replaceChildren(); // far quicker than moving each row out of a full table
  table.tBodies[0].append(...keyed.map(([, row]) => row));
}

async function copy(button) {
  const text = button.previousElementSibling;
  let copied = true;
  try {
    await navigator.clipboard.writeText(text.textContent);
  } catch {
    // A page served over plain HTTP has no clipboard API.
    getSelection().selectAllChildren(text);
    copied = document.execCommand("copy");
  }
  button.textContent = copied ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

// What the page already says of a case elsewhere is copied, which keeps the file small.
function copyOf(element) {
  const copy = element?.cloneNode(true);
  copy?.removeAttribute("id");
  if (copy instanceof HTMLDetailsElement) copy.open = true;
  return copy ?? "";
}

function showCase(id) {
  if (!id) return dialog.close();
  if (dialog.open && byId("case-id").textContent === id) return;
  const [template, failure] = [templates.get(id), failures.get(id)];
  const [lead, facts] = [...(template?.content.children ?? [])].map(copyOf);
  lead?.firstElementChild.after(copyOf(failure?.querySelector(".since")));
  lead?.append(copyOf(byId(`advice-${template.dataset.advice}`)), copyOf(failure?.querySelector(".evidence")));
  byId("case-id").textContent = id;
  byId("case-lead").replaceChildren(lead ?? "The newest run does not have this case.");
  byId("case-facts").replaceChildren(facts ?? "");
  if (!dialog.open) dialog.showModal();
  dialog.querySelector(".content").scrollTop = 0;
  dialog.dispatchEvent(new CustomEvent("shown", { detail: id }));
}

document.addEventListener("click", ({ target }) => target.matches(".copy") && copy(target));
