// Builds and updates elements. Strings only ever become text nodes and attribute values.

/** @typedef {Node | string | false} Child */

/**
 * @param {string} tag
 * @param {Record<string, string | false>} attributes
 * @param {Child[]} children
 */
export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) made.setAttribute(name, value);
  }
  made.append(...children.filter((child) => child !== false));
  return made;
}

/**
 * A button for `onAction`.
 * @param {string} action
 * @param {string} argument
 * @param {Record<string, string | false>} attributes
 * @param {Child[]} children
 */
export function button(action, argument, attributes, ...children) {
  const data = { "data-action": action, "data-argument": argument };
  return element("button", { type: "button", ...data, ...attributes }, ...children);
}

/**
 * @param {HTMLElement} container
 * @param {Record<string, (argument: string) => void>} handlers
 */
export function onAction(container, handlers) {
  container.addEventListener("click", ({ target }) => {
    const source = target instanceof Element && target.closest("[data-action]");
    if (!(source instanceof HTMLElement)) return;
    handlers[source.dataset.action ?? ""]?.(source.dataset.argument ?? "");
  });
}

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** @param {string} id */
export function control(id) {
  return /** @type {HTMLInputElement | HTMLSelectElement} */ (byId(id));
}

/**
 * Makes these the children, changing only what differs, so that a refresh disturbs neither focus,
 * nor a text selection, nor a click under way.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function show(parent, ...children) {
  patchChildren(parent, element("div", {}, ...children));
}

/**
 * @param {HTMLInputElement | HTMLSelectElement} select
 * @param {[value: string, label: string][]} options
 * @param {string} chosen
 */
export function showOptions(select, options, chosen) {
  show(select, ...options.map(([value, label]) => element("option", { value }, label)));
  if (select.value !== chosen) select.value = chosen;
}

/**
 * @param {Element} old
 * @param {Element} wanted
 */
function patchChildren(old, wanted) {
  const [present, next] = [[...old.childNodes], [...wanted.childNodes]];
  present.slice(next.length).forEach((node) => node.remove());
  next.forEach((node, index) => (index < present.length ? patch(present[index], node) : old.append(node)));
}

/**
 * @param {ChildNode} old
 * @param {ChildNode} wanted
 */
function patch(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (!(old instanceof Element && wanted instanceof Element) || old.tagName !== wanted.tagName) {
    old.replaceWith(wanted);
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) old.setAttribute(name, value);
  patchChildren(old, wanted);
}
