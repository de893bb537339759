// Making elements. Text enters the page only here, and only ever as text.

// Controls, marks that reorder text, and lone surrogates: they are spelled out.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]/gu;

const spelled = (text) =>
  String(text).replace(UNSEEN, (it) => `\\u${it.charCodeAt(0).toString(16).padStart(4, "0")}`);

const isGiven = (value) => value !== null && value !== undefined && value !== false;

export const byId = (id) => document.getElementById(id);

/** Replace an element's children. Arrays are flattened; null and false are left out. */
export function fill(element, ...children) {
  const nodes = children.flat(Infinity).filter(isGiven);
  element.replaceChildren(...nodes.map((it) => (it instanceof Node ? it : spelled(it))));
  return element;
}

function make(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (isGiven(value)) element.setAttribute(name, value);
  }
  if (classes.length) element.classList.add(...classes);
  return fill(element, rest);
}

/** h("a.dim", { href, onclick }, ...children) */
export const h = (selector, ...rest) => make((tag) => document.createElement(tag), selector, rest);

export const svg = (selector, ...rest) =>
  make((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);
