"use strict";
// The table of cases, the copy buttons, and the dialog that shows one case.

const byId = (id) => document.getElementById(id);
const table = byId("table");
const rows = [...table.tBodies[0].rows];
const headings = [...table.tHead.rows[0].cells];

function filterRows() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const status = byId("status").value;
  for (const row of rows) {
    const text = row.dataset.text.toLowerCase();
    const chosen = ["", row.dataset.status, row.dataset.tone].includes(status);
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

// Empty cells go last in both directions.
function sortRows(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of headings) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const collator = new Intl.Collator("en", { numeric: true });
  const keyed = rows.map((row) => [sortKey(row, heading.cellIndex), row]);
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

function showCase(number) {
  const facts = byId(`facts-${number}`);
  byId("case-id").textContent = facts?.dataset.id;
  byId("case-facts").replaceChildren(facts?.content.cloneNode(true) ?? "The newest run does not have this case.");
  byId("case").showModal();
  byId("case").dispatchEvent(new CustomEvent("shown", { detail: number }));
}

document.addEventListener("click", ({ target }) => {
  if (target.matches(".copy")) copy(target);
  else if (target.matches("[data-case]")) showCase(Number(target.dataset.case));
  else if (target.closest("#table th")) sortRows(target.closest("th"));
});
byId("filter").addEventListener("input", filterRows);
byId("status").addEventListener("change", filterRows);
filterRows();
