// The permission explorer. Every verdict and fix is read from the table that follows
// <div class="permission-explorer">, whose columns are level, capability, and one for each scope.
"use strict";

(() => {
  /** @typedef {{level: string, capability: string, cells: HTMLTableCellElement[]}} Row */

  // How much each change exposes. A capability reaches one program and a level reaches every user,
  // but level 2 is only the upstream default, and CAP_SYS_ADMIN is close to root.
  /** @type {Record<string, number>} */
  const CAPABILITY_COST = { none: 0, CAP_PERFMON: 2, CAP_SYS_PTRACE: 5, CAP_SYS_ADMIN: 20 };
  /** @param {number} level */
  const levelCost = (level) => (level >= 2 ? 1 : 6 - 2 * level);

  /** @param {Element} node */
  const text = (node) => (node.textContent ?? "").trim().replace("−", "-");
  /** @param {Element} cell */
  const allows = (cell) => /^yes/i.test(text(cell));

  /**
   * @param {string} tag
   * @param {string} className
   * @param {(Node | string)[]} children
   */
  function element(tag, className, ...children) {
    const node = Object.assign(document.createElement(tag), { className });
    node.append(...children);
    return node;
  }

  /**
   * The rows that allow `scope`, least exposure first. None asks for more than another does.
   * @param {Row[]} rows
   * @param {Row} from
   * @param {number} scope
   */
  function fixes(rows, from, scope) {
    /** @param {Row} row */
    const costs = (row) => [
      row.level === from.level ? 0 : levelCost(parseInt(row.level)),
      row.capability === from.capability ? 0 : (CAPABILITY_COST[row.capability] ?? 10),
    ];
    const options = rows
      .filter((row) => allows(row.cells[scope]))
      .filter((row) => row.level === from.level || parseInt(row.level) < parseInt(from.level))
      .filter((row) => row.capability === from.capability || row.capability !== "none")
      .map((row) => ({ row, cost: costs(row) }))
      .sort((a, b) => a.cost[0] + a.cost[1] - b.cost[0] - b.cost[1]);
    const needed = options.filter(({ cost }, index) =>
      options.slice(0, index).every((better) => better.cost.some((part, i) => part > cost[i])),
    );
    return needed.map(({ row }) => row);
  }

  /**
   * @param {Row} from
   * @param {Row} to
   */
  function describe(from, to) {
    /** @type {(Node | string)[]} */
    const words = [];
    if (to.level !== from.level) {
      const command = `sysctl kernel.perf_event_paranoid=${parseInt(to.level)}`;
      words.push("run ", element("code", "", command), ", which affects every user");
    }
    if (to.capability !== from.capability) {
      words.push(words.length ? ", and give" : "give", " the program ", element("code", "", to.capability));
      if (to.capability === "CAP_SYS_ADMIN") words.push(", which is close to root");
    }
    return [...words, "."];
  }

  /**
   * @param {Element} box
   * @param {HTMLTableElement} table
   */
  function build(box, table) {
    const [header, ...body] = [...table.rows].map((row) => [...row.cells]);
    /** @type {Row[]} */
    const rows = body.map(([level, capability, ...cells]) => ({
      level: text(level),
      capability: text(capability),
      cells,
    }));
    const choices = element("div", "explorer-choices");
    const answer = element("div", "explorer-answer");
    answer.setAttribute("role", "status");

    /** @type {(label: string, values: string[], first: RegExp) => HTMLSelectElement} */
    const choice = (label, values, first) => {
      const select = document.createElement("select");
      select.append(...[...new Set(values)].map((value) => new Option(value)));
      select.value = values.find((value) => first.test(value)) ?? values[0];
      choices.append(element("label", "", label, select));
      return select;
    };
    const level = choice("Paranoid level", rows.map((row) => row.level), /^2/);
    const capability = choice("Capability", rows.map((row) => row.capability), /^none/);
    const scope = choice("What to count", header.slice(2).map(text), /cgroup/i);

    const show = () => {
      table.querySelector(".explorer-cell")?.classList.remove("explorer-cell");
      const row = rows.find((r) => r.level === level.value && r.capability === capability.value);
      if (!row) {
        answer.replaceChildren(element("p", "", "The table has no row for this combination."));
        return;
      }
      const cell = row.cells[scope.selectedIndex];
      cell.classList.add("explorer-cell");
      const verdict = allows(cell) ? element("b", "allowed", "Allowed") : element("b", "refused", "Refused");
      answer.replaceChildren(element("p", "", verdict, text(cell).replace(/^(yes|no)/i, "")));
      if (allows(cell)) return;
      for (const [index, fix] of fixes(rows, row, scope.selectedIndex).entries()) {
        answer.append(element("p", "", index ? "Or " : "Smallest fix: ", ...describe(row, fix)));
      }
    };
    choices.addEventListener("change", show);
    // mdBook turns the page on an arrow key.
    choices.addEventListener("keydown", (event) => event.stopPropagation());
    box.replaceChildren(choices, answer);
    show();
  }

  for (const box of document.querySelectorAll(".permission-explorer")) {
    const follows = (/** @type {Node} */ node) =>
      box.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
    const table = [...document.querySelectorAll("table")].find(follows);
    if (table) build(box, table);
  }
})();
