// Making elements. Text enters the page only here, and only ever as text.

// Spelled out: controls, marks that reorder text, lone surrogates, and what takes no room and so
// can hide words from a reader but not from a model. Joiners stay, since scripts and emoji need them.
const UNSEEN =
  /(?![\t\n]|\r\n)[\p{Cc}\p{Cs}\p{Bidi_Control}\u200b\u2060-\u2064\ufeff\u{e0000}-\u{e007f}]/gu;

function escaped(character) {
  const digits = character.codePointAt(0).toString(16);
  return digits.length > 4 ? `\\u{${digits}}` : `\\u${digits.padStart(4, "0")}`;
}

const spelled = (text) => String(text).replace(UNSEEN, escaped);

const isGiven = (value) => value !== null && value !== undefined && value !== false;

export const byId = (id) => document.getElementById(id);

/** Replace an element's children. Arrays are flattened; null and false are left out. */
export function fill(element, ...children) {
  const nodes = children.flat(Infinity).filter(isGiven);
  element.replaceChildren(...nodes.map((it) => (it instanceof Node ? it : spelled(it))));
  return element;
}

export const selectors = new WeakMap(); // what each element was made from

function make(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  selectors.set(element, selector);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (isGiven(value)) element.setAttribute(name, name === "title" ? spelled(value) : value);
    if (typeof value === "function") element.dataset.whole = "";
  }
  if (classes.length) element.classList.add(...classes);
  return fill(element, rest);
}

/** h("a.dim", { href, onclick }, ...children) */
export const h = (selector, ...rest) => make((tag) => document.createElement(tag), selector, rest);

export const svg = (selector, ...rest) =>
  make((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);
