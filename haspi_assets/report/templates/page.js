"use strict";
// Users' text only ever enters the page as text nodes and as a chart's data.
const data = JSON.parse(document.getElementById("data").textContent);
const FIRST_ROWS = 12;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

// Charts

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "13px system-ui, sans-serif";

function wrapped(text, width) {
  const lines = [""];
  const pieces = (whole, granularity) => [...new Intl.Segmenter("en", { granularity }).segment(whole)].map((own) => own.segment);
  const fits = (line) => ruler.measureText(line).width <= width;
  for (const word of pieces(text.replace(/\s+/g, " "), "word")) {
    for (const piece of fits(word) ? [word] : pieces(word, "grapheme")) {
      if (fits(lines.at(-1) + piece)) lines[lines.length - 1] += piece;
      else lines.push(piece.trimStart());
    }
  }
  return lines;
}

async function draw(holder, number, given) {
  const width = holder.clientWidth;
  if (!width || !given.length || holder.dataset.drawn === `${width} ${holder.dataset.all}`) return;
  holder.dataset.drawn = `${width} ${holder.dataset.all}`;
  const spec = { ...data.specs[number], width };
  let rows = given.map((row) => ({ ...row }));
  if ("said" in rows[0]) {
    const isCut = rows.length > FIRST_ROWS + 2 && !holder.dataset.all;
    spec.height = 0;
    for (const row of (rows = isCut ? rows.slice(0, FIRST_ROWS) : rows)) {
      // Each line reads from the left, whatever its script.
      const lines = wrapped(`${row.name}\u200e: ${row.said}`, width - 30).map((line) => `\u200e${line}`);
      row.label = lines.join("\n");
      spec.height += lines.length * 16 + 20;
    }
    if (isCut && !holder.nextElementSibling.matches("button")) {
      const button = make("button", { className: "all" }, `Show all ${given.length}`);
      button.onclick = () => {
        holder.dataset.all = holder.dataset.all ? "" : "yes";
        button.textContent = holder.dataset.all ? `Show the first ${FIRST_ROWS}` : `Show all ${given.length}`;
        draw(holder, number, given);
      };
      holder.after(button);
    }
  }
  spec.datasets = { ...spec.datasets, rows };
  spec.description = holder.parentElement.querySelector("figcaption").textContent;
  await vegaEmbed(holder, spec, { actions: false, renderer: "svg", ast: true, defaultStyle: false, tooltip: false });
}

function drawAll() {
  for (const figure of all("figure[data-figure]")) {
    const { spec, rows } = data.figures[figure.dataset.figure];
    draw(figure.querySelector(".chart"), spec, rows);
  }
}

// Picking a model, split, label and axis

const selects = all("#picker select");

function pick(view) {
  for (const select of selects) {
    const names = [...new Set(data.views.map((own) => own[select.name]).filter((name) => name !== undefined))];
    select.replaceChildren(...names.map((name) => new Option(name, name, false, name === view[select.name])));
  }
  for (const part of all("[data-view]")) {
    part.hidden = Object.entries(JSON.parse(part.dataset.view)).some(([key, name]) => view[key] !== name);
  }
  for (const section of all("main section")) {
    const parts = all("figure, tbody", section);
    if (parts.length && !section.querySelector("#picker")) section.hidden = parts.every((part) => part.hidden);
  }
  countRows();
  drawAll();
}

for (const select of selects) {
  // Not every combination exists, so the other choices give way where they have to.
  select.onchange = () => {
    const agreement = (view) => selects.filter((other) => view[other.name] === other.value).length;
    const possible = data.views.filter((view) => view[select.name] === select.value);
    pick(possible.reduce((best, view) => (agreement(view) > agreement(best) ? view : best)));
  };
}

// Sorting and filtering

// A long table scrolls in its box, and many browsers show no scrollbar to say so.
function countRows() {
  for (const count of all(".filter output")) {
    const box = count.closest(".table").querySelector(".scroll");
    const shown = all("tbody:not([hidden]) tr:not(.view, [hidden])", box).length;
    const more = box.scrollHeight > box.clientHeight + 1 ? "; scroll the table for the rest" : "";
    count.value = `${shown.toLocaleString("en")} ${shown === 1 ? "row" : "rows"}${more}`;
  }
}

function sortBy(table, heading) {
  const way = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of all("thead th", table)) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", way > 0 ? "ascending" : "descending");
  const order = new Intl.Collator("en", { numeric: true }).compare;
  for (const body of table.tBodies) {
    const rows = all("tr:not(.view)", body).map((row) => [row, row.cells[heading.cellIndex]]);
    rows.sort(([, a], [, b]) => {
      const [first, second] = [a.dataset.n, b.dataset.n];
      if (first && second) return way * (first - second);
      return first || second ? (first ? -1 : 1) : way * order(a.textContent, b.textContent);
    });
    body.append(...rows.map(([row]) => row));
  }
}

for (const holder of all(".table")) {
  const table = holder.querySelector("table");
  const rows = all("tbody tr:not(.view)", table);
  for (const heading of rows.length > 1 ? all("thead th", table) : []) {
    heading.replaceChildren(make("button", { onclick: () => sortBy(table, heading) }, heading.textContent));
  }
  if (rows.length > 3) {
    const input = make("input", { type: "search" });
    const count = make("output", { className: "note" });
    input.oninput = () => {
      const wanted = input.value.toLowerCase().split(/\s+/);
      for (const row of rows) {
        const text = [...row.cells].map((cell) => cell.textContent.toLowerCase()).join(" ");
        row.hidden = !wanted.every((word) => text.includes(word));
      }
      countRows();
    };
    holder.querySelector("h3").after(make("div", { className: "filter" }, make("label", {}, "Filter ", input), " ", count));
  }
}

// A closer look at one finding

const dialog = document.getElementById("closer");
const note = (text) => make("p", { className: "note" }, text);
const marked = (text, share) =>
  make("mark", { className: share > 0 ? "up" : "down", title: `${share}`, style: `--size: ${Math.abs(share)}` }, text);

function listing(title, headings, rows) {
  const line = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, make("bdi", {}, cell))));
  const table = make("table", {}, line("th", headings), ...rows.map((row) => line("td", row)));
  return rows.length ? make("div", {}, make("h3", {}, title), make("div", { className: "scroll" }, table)) : null;
}

function wrongTexts(found) {
  if (!data.texts) return note("Texts were left out of this report.");
  if (!found.texts) return note(found.cut ? "Its texts were left out to keep this file small." : "No document of this group has this error in the first seed.");
  const hasTexts = found.texts.some(([, pieces]) => pieces.length);
  const isMarked = found.texts.some(([, pieces]) => pieces.some(([, share]) => share));
  const legend = make("p", { className: "note" }, "A word ", marked("raises", 0.8), " or ", marked("lowers", -0.8), " the score.");
  const whyUnmarked = found.has_faithful_explainer
    ? "none of these texts was explained by an explainer that beat a random ranking"
    : "no explainer was shown to beat a random ranking for this model";
  const what = `Show ${found.texts.length} of its ${found.errors.toLocaleString("en")} wrongly judged ${hasTexts ? "texts" : "documents"}`;
  return make(
    "details",
    { className: "texts" },
    make("summary", {}, make("b", {}, hasTexts ? `${what}, and the words that they share.` : `${what}.`), hasTexts && " They may be offensive or private."),
    isMarked ? legend : note(hasTexts ? `No words are marked: ${whyUnmarked}.` : "This study has no texts."),
    ...found.texts.flatMap(([about, pieces]) => [
      note(about),
      hasTexts && make("blockquote", { dir: "auto" }, ...pieces.map(([text, share]) => (share ? marked(text, share) : text))),
    ]),
    listing("Words that its errors share", ["Word", "In its errors", "In rightly judged texts of any group"], found.words),
    found.words.length && note("These are leads, picked from many words and not tested. Each side has up to 500 texts."),
  );
}

function lookCloser(rank) {
  const found = data.details[rank];
  const chart = make("div", { className: "chart" });
  const sql = `SELECT * FROM (\n${data.curves.sql}\n) WHERE ${found.where}`;
  dialog.lastElementChild.replaceWith(
    make(
      "div",
      {},
      make("h2", { id: "closer-title" }, found.title),
      make("p", {}, found.sentence),
      listing("Its rates", ["", "This group", "The others", "Gap in points [95% interval]"], found.rates),
      make("h3", {}, "Its errors"),
      wrongTexts(found),
      listing("Confirmed slices that its errors fall in", ["Texts where", "Errors"], found.slices),
      found.curve
        ? make(
            "figure",
            {},
            make("figcaption", {}, found.point),
            chart,
            note("One model: the first seed's, and with folds the first fold's. The shaded area is the gap."),
            make("details", { className: "sql" }, make("summary", {}, "SQL"), make("pre", { tabIndex: 0 }, sql)),
          )
        : note("There is no curve over thresholds: it needs scores, and documents on both sides."),
    ),
  );
  dialog.showModal();
  dialog.scrollTop = 0;
  const rows = (found.curve ?? []).map(([threshold, group, rest, deployed]) => ({ threshold, group, rest, deployed }));
  draw(chart, data.curves.specs[found.error], rows);
}

document.addEventListener("click", (event) => {
  const anchor = event.target.closest("a[href^='#']")?.hash.slice(1);
  if (!anchor) return;
  const target = document.getElementById(anchor);
  if (target?.matches("details")) target.open = true;
  if (!/^f\d+$/.test(anchor)) return;
  if (anchor.slice(1) in data.details) {
    event.preventDefault();
    lookCloser(anchor.slice(1));
  } else if (target) {
    pick(JSON.parse(target.parentElement.dataset.view));
    target.hidden = false;
  }
});

document.documentElement.classList.add("live");
pick(data.views[0] ?? {});
let resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(drawAll, 200);
});
