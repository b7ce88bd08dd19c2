// The table under the chart: each line's statistics over the range, or at the cursor.

import { button, byId, element, onAction, show } from "./dom.js";
import * as format from "./format.js";
import { summary } from "./line.js";
import { toggle, view } from "./view.js";

/** @import {Line} from "./line.js" */

const rows = byId("legend-rows");

onAction(rows, {
  remove(name) {
    toggle(view.by, name);
    // The button is about to go, and focus would go with it.
    byId("plot").focus({ preventScroll: true });
  },
});

/**
 * @param {Line[]} lines
 * @param {number | null} timeMs The step under the cursor.
 */
export function showLegend(lines, timeMs) {
  const period = timeMs === null ? "Whole range" : format.moment(timeMs);
  const described = lines.map(({ name, rows }) => {
    const stats = summary(rows.filter((row) => timeMs === null || Date.parse(row.time) === timeMs));
    const cells = stats
      ? [
          format.precise(stats.min),
          format.rounded(stats.mean),
          format.precise(stats.max),
          format.whole(stats.count),
        ]
      : ["–", "–", "–", "0"];
    return { name, cells };
  });
  byId("legend").hidden = lines.length === 0;
  show(byId("legend-period"), period);
  show(rows, ...described.map(row));
  const spoken = described.map(({ name, cells }) => `${name}, mean ${cells[1]}`);
  const byKeyboard = timeMs !== null && byId("plot").matches(":focus-visible");
  show(byId("spoken"), byKeyboard && [period, ...spoken].join("; "));
}

/** @type {(line: {name: string, cells: string[]}, index: number) => HTMLElement} */
function row({ name, cells }, index) {
  return element(
    "tr",
    {},
    element("th", { scope: "row", class: `line-${index}`, title: name }, name),
    ...cells.map((cell) => element("td", {}, cell)),
    element("td", {}, button("remove", name, { class: "plain", "aria-label": `Remove ${name}` }, "×")),
  );
}
