// Builds elements from text and nodes, never from markup.

/**
 * @typedef {Node | string | false | null | undefined} Child
 * @typedef {Record<string, string | number | false | undefined | (() => void)>} Attributes a function is for onclick
 */

/** @param {Child[]} children */
function nodes(children) {
  return children.flatMap((child) => (!child ? [] : typeof child === "string" ? new Text(child) : child));
}

/** @template {HTMLElement | SVGElement} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.onclick = value;
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/** @template {keyof HTMLElementTagNameMap} K @param {K} tag @param {Attributes} attributes @param {...Child} children */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {...Child} children */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @template {Element} E @param {string} id @param {new () => E} type */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page lacks #${id}`);
  return element;
}

/** @param {Node} node @param {number} index */
function identity(node, index) {
  return `${node.nodeName} ${(node instanceof Element && node.getAttribute("data-key")) || index}`;
}

/**
 * Makes parent's children like these, touching only what differs, so that focus, selection and scrolling last.
 * A child with the attribute data-key keeps its node when the order changes.
 * @param {Node} parent @param {...Child} children
 */
export function patch(parent, ...children) {
  const old = new Map([...parent.childNodes].map((node, i) => [identity(node, i), node]));
  const wanted = nodes(children).map((node, i) => {
    const kept = old.get(identity(node, i));
    old.delete(identity(node, i));
    return kept ? morph(kept, node) : node;
  });
  const staying = new Set(wanted);
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();

  // Moving a node takes focus and selection from it, so the others move around it.
  const selection = getSelection();
  const inUse = selection?.isCollapsed === false ? selection.anchorNode : document.activeElement;
  /** @type {Node | null} */
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next || node.contains(inUse)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node} node @param {Node} like */
function morph(node, like) {
  if (node instanceof Element && like instanceof Element) {
    for (const name of node.getAttributeNames()) if (!like.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of like.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    if (node instanceof HTMLElement && like instanceof HTMLElement) node.onclick = like.onclick;
    patch(node, ...like.childNodes);
  } else if (node.nodeValue !== like.nodeValue) {
    node.nodeValue = like.nodeValue;
  }
  return node;
}
