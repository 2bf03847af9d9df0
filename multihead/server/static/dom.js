// Every element is built here. A child that is a string becomes a text node, so no text is ever read as markup.
export function make(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const child of children.flat()) if (child !== null) element.append(child);
  return element;
}

export function table(headings, rows) {
  const head = make("tr", headings.map((heading) => make("th", heading)));
  return make("div.scroll", make("table", head, rows.map((row) => make("tr", row.map((cell) => make("td", cell))))));
}

export const json = (value) => make("pre", JSON.stringify(value, null, 2));
