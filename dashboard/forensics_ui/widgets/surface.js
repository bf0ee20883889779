// Builds the tree from markup.py with createElement and text nodes. Nothing here parses a string as HTML.

function build(node) {
  if (typeof node === "string") return document.createTextNode(node);
  const element = document.createElement(node.tag);
  if (node.class) element.className = node.class;
  for (const [name, value] of Object.entries(node.attributes)) element.setAttribute(name, value);
  for (const child of node.children) element.append(build(child));
  return element;
}

// Builds only what differs. A step changes two rows of the timeline, and laying out the rest again is slow.
function update(parent, before, after) {
  if (before.length !== after.length) return parent.replaceChildren(...after.map(build));
  const elements = [...parent.childNodes];
  after.forEach((node, position) => {
    const old = before[position];
    if (node.class === "scroll" && old.class === "scroll") update(elements[position], old.children, node.children);
    else if (JSON.stringify(node) !== JSON.stringify(old)) elements[position].replaceWith(build(node));
  });
}

function keepInView(list, scrolled) {
  list.scrollTop = scrolled ?? 0;
  const row = list.querySelector("[aria-current]");
  if (!row) return;
  const top = row.offsetTop - list.scrollTop;
  if (top < 30 || top + row.offsetHeight > list.clientHeight - 30) list.scrollTop = row.offsetTop - list.clientHeight / 2;
}

// Streamlit reruns on popstate. A plain link would reload the page, and so end the session.
function follow(address) {
  const leaving = address.pathname !== location.pathname;
  history.pushState(null, "", address.href);
  window.dispatchEvent(new PopStateEvent("popstate"));
  if (leaving) document.querySelector(".stMain")?.scrollTo(0, 0);
}

// Each request stops the drawing of the one before, so presses are added up while a step is being drawn.
const PATIENCE = 2000; // milliseconds, in case that step is never drawn

function move(root, by) {
  root.presses = (root.presses ?? 0) + by;
  if (!root.drawing) sendPresses(root);
}

// Counts from the address, which changes at once, and not from the row that is drawn as current, which lags.
function sendPresses(root) {
  clearTimeout(root.drawing);
  root.drawing = null;
  const address = new URL(location.href);
  const rows = [...root.querySelectorAll("[data-checkpoint]")];
  if (!root.presses || !root.isConnected || !rows.length) return void (root.presses = 0);
  const named = rows.findIndex((row) => row.dataset.checkpoint === address.searchParams.get("checkpoint"));
  const from = named < 0 ? rows.findIndex((row) => row.hasAttribute("aria-current")) : named;
  const to = Math.min(Math.max(from + root.presses, 0), rows.length - 1);
  // Presses that lead past the rows that are drawn wait for the next rows. At an end of the thread they are dropped.
  root.presses = to === from ? 0 : root.presses - (to - from);
  if (to === from) return;
  address.searchParams.set("checkpoint", rows[to].dataset.checkpoint);
  for (const name of ["against", "upto"]) address.searchParams.delete(name);
  follow(address);
  root.drawing = setTimeout(() => sendPresses(root), PATIENCE);
}

function listenForKeys(root) {
  const pressed = (event) => {
    if (!root.isConnected) return document.removeEventListener("keydown", pressed);
    const typing = event.composedPath()[0].closest?.("input, textarea, select, [contenteditable]");
    const by = { j: 1, k: -1 }[event.key?.toLowerCase()];
    if (by && !(typing || event.metaKey || event.ctrlKey || event.altKey)) move(root, by);
  };
  document.addEventListener("keydown", pressed);
}

export default function ({ data, parentElement }) {
  let root = parentElement.querySelector(".surface");
  if (!root) {
    root = parentElement.appendChild(document.createElement("div"));
    root.className = "surface";
    listenForKeys(root);
  }
  root.onclick = (event) => {
    // A modified click opens a new tab, and a drag selects text to copy.
    if (event.metaKey || event.ctrlKey || event.shiftKey) return;
    const selecting = String(window.getSelection()) !== "" || event.target.closest("details");
    const link = event.target.closest("a") ?? (selecting ? null : event.target.closest("tr, .card")?.querySelector("a"));
    if (!link) return;
    event.preventDefault();
    if (link.dataset.move) move(root, Number(link.dataset.move));
    else {
      root.presses = 0;
      follow(link);
    }
  };

  // An unchanged tree is left alone, so that what the reader unfolded stays open.
  const drawn = JSON.stringify(data.tree);
  if (root.drawn === drawn) return;
  root.drawn = drawn;
  const scrolled = root.querySelector(".scroll")?.scrollTop;
  const focused = root.getRootNode().activeElement;
  update(root, root.tree ?? [], data.tree);
  root.tree = data.tree;
  const list = root.querySelector(".scroll");
  if (list) keepInView(list, scrolled);
  if (focused) root.querySelector("[aria-current]")?.focus({ preventScroll: true });
  if (root.drawing) sendPresses(root);
}
