// Opens the panels of nodes, links and racks; moves through the map by keyboard; adds the evidence for printing.
const dialog = document.querySelector("dialog"), panel = document.getElementById("panel");
const panelOf = new Map([...document.querySelectorAll("#names option")].map(option => [option.value, option.dataset.panel]));
const MOST_PRINTED = 50;

// The address names the open panel, so that it can be sent to someone, and Back closes it.
function followTheAddress() {
  const template = document.getElementById(location.hash.slice(1));
  panel.querySelectorAll(".chart").forEach(plot => Plotly.purge(plot));
  if (!(template instanceof HTMLTemplateElement)) return dialog.close();
  panel.replaceChildren(template.content.cloneNode(true));
  panel.querySelector("h2").id = "panel-title";
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("button").focus();
  dialog.scrollTop = 0;
  drawWhatIsShown();
}
addEventListener("hashchange", followTheAddress);
followTheAddress();
// Following a link takes the focus away before the panel opens, so the dialog cannot give it back by itself.
let lastFocused = null;
document.querySelector("main").addEventListener("focusin", event => { lastFocused = event.target; });
dialog.addEventListener("close", () => {
  if (dialog.open) return;
  lastFocused?.focus({ preventScroll: true });
  history.replaceState(null, "", location.pathname + location.search);
});
dialog.addEventListener("click", event => {
  if (event.target === dialog) dialog.close();
});

function openNode(name) {
  if (panelOf.has(name)) location.hash = panelOf.get(name);
  return panelOf.has(name);
}
document.addEventListener("nodeclick", event => openNode(event.detail));

const find = document.getElementById("find"), box = find.querySelector("input");
box.addEventListener("input", () => box.setCustomValidity(""));
find.addEventListener("submit", event => {
  event.preventDefault();
  const wanted = box.value.trim();
  if (!openNode(panelOf.has(wanted) ? wanted : [...panelOf.keys()].find(name => name.includes(wanted)))) {
    box.setCustomValidity("This run has no such node.");
    box.reportValidity();
  }
});

// The map is one stop for Tab. Left and right go to the next node, up and down to the next rack.
const map = document.getElementById("map"), tiles = [...map.querySelectorAll(".tiles a")];
tiles.forEach((tile, index) => { tile.tabIndex = index ? -1 : 0; });
map.addEventListener("keydown", event => {
  const index = tiles.indexOf(event.target), rack = event.target.closest(".rack");
  const next = {
    ArrowLeft: tiles[index - 1], ArrowRight: tiles[index + 1], Home: tiles[0], End: tiles.at(-1),
    ArrowUp: rack.previousElementSibling?.querySelector(".tiles a"), ArrowDown: rack.nextElementSibling?.querySelector(".tiles a"),
  }[event.key];
  if (!next) return;
  event.preventDefault();
  tiles.forEach(tile => { tile.tabIndex = tile === next ? 0 : -1; });
  next.focus();
});

// Paper has no clicks, so it gets the panels of what did not pass.
document.addEventListener("paper", ({ detail: isPrinting }) => {
  const templates = isPrinting ? [...document.querySelectorAll("template[data-prints]")] : [];
  const onPaper = document.getElementById("on-paper"), coverage = document.getElementById("coverage");
  onPaper.replaceChildren(...templates.slice(0, MOST_PRINTED).map(template => template.content.cloneNode(true)));
  if (templates.length > MOST_PRINTED) onPaper.append(`${templates.length - MOST_PRINTED} more are not printed. Each has a page in the run folder.`);
  if (coverage) coverage.open = isPrinting;
});
