"use strict";
// The address holds the view, as in #cases&filter=bert&sort=-speedup&case=ID. The page only ever shows what it says.

const KEYS = ["filter", "status", "sort", "case"];

function parse(hash) {
  const items = new URLSearchParams(hash.slice(1));
  const section = [...items.keys()].find((key) => byId(key)?.matches("section")) ?? "";
  return { section, ...Object.fromEntries(KEYS.map((key) => [key, items.get(key) ?? ""])) };
}

function show() {
  const view = parse(location.hash);
  filterRows(view.filter, view.status);
  sortRows(view.sort);
  showCase(view.case);
}

// Steps of one named kind, such as the letters of a filter, are undone by one Back.
function go(changes, kind = null) {
  const view = { ...parse(location.hash), ...changes };
  const items = new URLSearchParams(KEYS.filter((key) => view[key]).map((key) => [key, view[key]]));
  const address = `#${[view.section, String(items).replaceAll("%2F", "/")].filter(Boolean).join("&")}`;
  if (kind && history.state === kind) history.replaceState(kind, "", address);
  else if (address !== (location.hash || "#")) history.pushState(kind, "", address);
  show();
}

function follow(link) {
  const { section, case: id } = parse(link.hash);
  go(section ? { section } : { case: id });
  byId(section)?.scrollIntoView();
}

function sortBy({ ariaSort, dataset }) {
  const descending = ariaSort ? ariaSort === "ascending" : dataset.first === "descending";
  go({ section: "cases", sort: (descending ? "-" : "") + dataset.key });
}

document.addEventListener("click", (event) => {
  const [link, heading] = ["a[href^='#']", "#table th"].map((selector) => event.target.closest(selector));
  if (heading) sortBy(heading);
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    follow(link);
  }
});
byId("filter").addEventListener("input", ({ target }) => go({ section: "cases", filter: target.value }, "typing"));
byId("status").addEventListener("change", ({ target }) => go({ section: "cases", status: target.value }));
byId("close").addEventListener("click", () => go({ case: "" }));
dialog.addEventListener("close", () => !dialog.open && parse(location.hash).case && go({ case: "" }));

// The dialog's children fill it, so only the backdrop is the dialog itself. A selection that ends there is no click.
let pressed = null;
dialog.addEventListener("pointerdown", ({ target }) => (pressed = target));
dialog.addEventListener("click", ({ target }) => target === dialog && pressed === dialog && go({ case: "" }));

addEventListener("popstate", show);
show();
if (performance.getEntriesByType("navigation")[0]?.type === "navigate") byId(parse(location.hash).section)?.scrollIntoView();
