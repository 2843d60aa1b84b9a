
const KINDS = {
  repaired: "Repaired", repair_failed: "Repair failed", mixed: "Mixed", all_wrong: "All wrong", all_right: "All right",
  probe_only: "Probe only",
};
// In the order in which they are laid out. A role that is not here is shown by its own name.
const ROLES = new Map([
  ["anchor", "Anchor"], ["pseudo_anchor", "Pseudo-anchor"], ["replaced", "Nearest miss"],
  ["repaired", "Its repair"], ["repair_failed", "Its repair"], ["negative", "Near miss"], ["positive", "Also right"],
  ["probe", "Probe"], ["unused", "Not chosen"],
]);
const SOURCES = { kept: "kept from the miss", cue: "the cue", given: "given", omitted: "left out of the report" };
const SHOWN = 6; // replies, before the rest are folded away

// A control character is shown by its code. Left alone it would be unseen, or turn the text after it around.
const plain = (text) => text.split(/((?![\t\n\r])[\p{Cc}\u202a-\u202e\u2066-\u2069])/u).map((part, index) =>
  index % 2 ? html("bdi", { "data-code": part.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0") }, part) : part);

function replyCard(rollout) {
  const advantage = rollout.advantage ?? 0, side = advantage > 0 ? "up" : advantage < 0 ? "down" : "";
  const words = [], strip = [];
  for (const [text, source, tokens, share] of rollout.spans) {
    const isTrained = side && share > 0;
    const credit = isTrained ? `${percent(share * tokens)} of the credit, ${number(share)} each` : "no credit";
    const title = `${tokens} token${tokens === 1 ? "" : "s"}: ${SOURCES[source] ?? credit}`;
    const look = isTrained ? { class: side, style: `--depth: ${9 + 45 * Math.sqrt(share)}%` } : { class: source };
    words.push(html("span", { ...look, title }, source === "omitted" ? ` [${tokens} tokens] ` : plain(text)));
    const height = isTrained ? `max(2px, ${100 * Math.sqrt(share)}%); min-width: 1px` : "0";
    strip.push(html("i", { style: `flex: ${tokens} 1 0; height: ${height}`, title }));
  }
  const facts = [`reward ${number(rollout.reward ?? NaN)}`, `${rollout.tokens} tokens`];
  if (rollout.cut_off) facts.push("cut off");
  else if (!rollout.well_formed) facts.push("ill formed");
  const verdict = rollout.correct ? "right" : "wrong";
  const signed = `${advantage > 0 ? "+" : "−"}${Math.abs(advantage).toFixed(2)}`;
  return html("article", { class: "reply" },
    html("h3", {},
      ROLES.get(rollout.role) ?? (rollout.role || "Rollout"),
      html("span", { class: verdict }, rollout.correct ? "✓ right" : "✗ wrong"),
      html("span", { class: side, title: "advantage" }, side ? `A ${signed}` : "no push")),
    html("div", { class: "words" }, words),
    html("div", { class: `strip ${side}`, title: "each token's weight" }, strip),
    html("p", { class: "note" }, facts.join(" · ")));
}

function groupView(group) {
  const place = (rollout) => [...ROLES.keys()].indexOf(ROLES.has(rollout.role) ? rollout.role : "negative");
  const rollouts = group.rollouts.toSorted((a, b) => place(a) - place(b) || b.advantage - a.advantage);
  const chosen = rollouts.filter((rollout) => rollout.role !== "unused").length;
  const shown = chosen < rollouts.length ? Math.max(chosen, 1) : Math.max(SHOWN, Math.min(chosen, 9));
  const cards = (some) => html("div", { class: "replies" }, some.map(replyCard));
  const outcome = group.attempts ? `${group.right} of ${group.attempts} right` : "no reasoning was sampled";
  const options = group.choices.map((choice, index) => `${String.fromCharCode(65 + index)}. ${choice}`);
  return [
    html("div", { class: "problem" },
      group.pictures.map((data) => html("img", { src: `data:image/webp;base64,${data}`, alt: "The problem's picture" })),
      html("p", { class: "question" }, plain([group.question, ...options].join("\n"))),
      group.answer && html("p", {}, html("span", { class: "note" }, "Answer "), plain(group.answer)),
      (group.checklist ?? []).map(([question, answer]) => html("p", {}, html("span", { class: "note" }, `${question} `), answer)),
      html("p", { class: "note where" }, `Step ${group.step} · ${outcome}`, html("br", {}), group.problem_id)),
    html("div", {},
      cards(rollouts.slice(0, shown)),
      rollouts.length > shown && html("details", { class: "rest" },
        html("summary", { class: "note" }, `${rollouts.length - shown} more`), cards(rollouts.slice(shown)))),
  ];
}

function explore(root) {
  const groups = dataOf(root), part = (selector) => root.querySelector(selector);
  const [search, slider] = [part("[type=search]"), part("[type=range]")];
  const textOf = (group) => [
    group.problem_id, group.question, group.answer, ...group.choices,
    ...group.rollouts.map((rollout) => rollout.spans.map(([text]) => text).join("")),
  ].join("\n").toLowerCase();
  const texts = groups.map(textOf), kinds = Object.keys(KINDS).filter((each) => groups.some((group) => group.kind === each));
  let kind = "", found = groups, current = groups.findLast((group) => group.kind === kinds[0]);

  function show(index) {
    index = Math.max(0, Math.min(index, found.length - 1));
    current = found[index] ?? current;
    Object.assign(slider, { max: Math.max(found.length - 1, 0), value: index });
    part("output").value = `${found.length && index + 1} of ${found.length}`;
    part(".previous").disabled = index === 0;
    part(".next").disabled = index >= found.length - 1;
    part(".group").replaceChildren(...(found.length ? groupView(current) : [html("p", { class: "note" }, "No group matches.")]));
  }
  // A new filter stays near the same step.
  function filter() {
    const matching = groups.filter((_, index) => texts[index].includes(search.value.trim().toLowerCase()));
    const of = (kind) => matching.filter((group) => !kind || group.kind === kind);
    for (const button of part(".kinds").children) {
      button.setAttribute("aria-pressed", button.value === kind);
      button.lastChild.textContent = of(button.value).length;
    }
    found = of(kind);
    show(found.includes(current) ? found.indexOf(current) : found.findLastIndex((group) => group.step <= current.step));
  }

  for (const value of ["", ...kinds]) {
    const button = html("button", { value }, KINDS[value] ?? "All", html("small", {}));
    button.onclick = () => [(kind = value), filter()];
    part(".kinds").append(button);
  }
  const step = (by) => show(Number(slider.value) + by);
  search.oninput = filter;
  slider.oninput = () => step(0);
  part(".previous").onclick = () => step(-1);
  part(".next").onclick = () => step(1);
  addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key], { top, bottom } = root.getBoundingClientRect();
    const isPlain = !(event.altKey || event.metaKey || event.ctrlKey || event.shiftKey || event.target.matches("input"));
    if (by && isPlain && top < innerHeight && bottom > 0) step(by);
  });
  filter();
}

document.querySelectorAll("#explorer").forEach(explore);
