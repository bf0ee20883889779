// Builds the tree from markup.py with createElement and text nodes. Nothing here parses a string as HTML.

function build(node) {
  if (typeof node === "string") return document.createTextNode(node);
  const element = document.createElement(node.tag);
  if (node.class) element.className = node.class;
  for (const [name, value] of Object.entries(node.attributes)) element.setAttribute(name, value);
  for (const child of node.children) element.append(build(child));
  return element;
}

function keepInView(list, scrolled) {
  list.scrollTop = scrolled ?? 0;
  const row = list.querySelector("[aria-current]");
  if (!row) return;
  const top = row.offsetTop - list.scrollTop;
  if (top < 30 || top + row.offsetHeight > list.clientHeight - 30) list.scrollTop = row.offsetTop - list.clientHeight / 2;
}

export default function ({ data, parentElement }) {
  let root = parentElement.querySelector(".surface");
  if (!root) {
    root = parentElement.appendChild(document.createElement("div"));
    root.className = "surface";
  }
  root.onclick = (event) => {
    // A modified click opens a new tab, and a drag selects text to copy.
    if (event.metaKey || event.ctrlKey || event.shiftKey) return;
    const selecting = String(window.getSelection()) !== "" || event.target.closest("details");
    const link = event.target.closest("a") ?? (selecting ? null : event.target.closest("tr, .card")?.querySelector("a"));
    if (!link) return;
    event.preventDefault();
    // Streamlit reruns on popstate. A plain link would reload the page, and so end the session.
    const leaving = link.pathname !== location.pathname;
    history.pushState(null, "", link.href);
    window.dispatchEvent(new PopStateEvent("popstate"));
    if (leaving) document.querySelector(".stMain")?.scrollTo(0, 0);
  };

  // An unchanged tree is left alone, so that what the reader unfolded stays open.
  const drawn = JSON.stringify(data.tree);
  if (root.drawn === drawn) return;
  root.drawn = drawn;
  const scrolled = root.querySelector(".scroll")?.scrollTop;
  const focused = root.getRootNode().activeElement;
  root.replaceChildren(...data.tree.map(build));
  const list = root.querySelector(".scroll");
  if (list) keepInView(list, scrolled);
  if (focused) root.querySelector("[aria-current]")?.focus({ preventScroll: true });
}
