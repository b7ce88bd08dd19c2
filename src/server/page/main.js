// Starts the page: a welcome until there is a sensor, and then the fleet and the chart.

import * as api from "./api.js";
import { startChart } from "./chart.js";
import { button, byId, onAction, show } from "./dom.js";
import { SILENT_AFTER, startFleet } from "./fleet.js";
import * as format from "./format.js";
import { poll } from "./poll.js";
import { askForToken, startSession } from "./session.js";
import { loadStatus } from "./status.js";
import { go } from "./view.js";

const STATUS_REFRESH_MS = 2500;
const CENSUS_REFRESH_MS = 3000;

let started = false;

/** @param {AbortSignal} signal */
async function loadCensus(signal) {
  const count = async (/** @type {string} */ stale) => (await api.sensors({ stale, limit: 1 }, signal)).total;
  const [total, silent] = await Promise.all([count(""), count(SILENT_AFTER)]).catch(askForToken);
  show(byId("sensor-count"), format.whole(total));
  const attributes = { class: "plain silent", title: "List them" };
  show(byId("silent-count"), silent > 0 ? button("silent", "", attributes, format.whole(silent)) : "0");

  byId("welcome").hidden = total > 0;
  byId("fleet").hidden = byId("chart").hidden = total === 0;
  if (total > 0 && !started) {
    started = true;
    startFleet();
    startChart();
  }
}

/** @type {(id: string, route: string, body: string) => void} */
function showExample(id, route, body) {
  show(byId(id), `curl ${new URL(route, location.href).href} \\\n  -d '${body}'`);
}

showExample(
  "json-example",
  "v1/readings",
  '{"sensor": "pawnee-07", "location": "pawnee", "values": {"turbidity": 3.2}}',
);
showExample("line-example", "write", "turbidity,sensor=pawnee-07 value=3.2");
onAction(byId("status"), { silent: () => go({ silent: SILENT_AFTER, search: "", within: "" }) });

startSession();

// Apart, because the status is most needed when MongoDB is down and the census fails.
poll(loadStatus, STATUS_REFRESH_MS, byId("status-problem"))();
poll(loadCensus, CENSUS_REFRESH_MS, byId("census-problem"))();
