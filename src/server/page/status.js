// How ingest is doing: its rate, its backlog, and what it has refused.

import * as api from "./api.js";
import { byId, element, show } from "./dom.js";
import * as format from "./format.js";
import { MINUTE_MS } from "./range.js";

/** @typedef {(name: string) => number} Metric */

/** @type {{atMs: number, accepted: number}[]} */
let samples = [];

/** @param {AbortSignal} signal */
export async function loadStatus(signal) {
  const [sums, rejects] = await Promise.all([api.metrics(signal), api.rejects(signal)]);
  show(byId("refusal-list"), ...rejects.map(refusal));
  byId("refusal-list").hidden = rejects.length === 0;
  byId("no-refusals").hidden = rejects.length > 0;
  byId("status").classList.toggle("partial", !sums);
  if (!sums) return;
  /** @type {Metric} */
  const metric = (name) => sums.get(`weir_${name}`) ?? 0;
  showRate(metric("readings_accepted_total"));
  showBacklog(metric);
  show(byId("refused"), format.whole(metric("readings_rejected_total") + metric("requests_refused_total")));
}

/**
 * A figure in the header.
 * @type {(id: string, figure: string, unit: string) => void}
 */
function showFigure(id, figure, unit) {
  show(byId(id), figure, " ", element("small", {}, unit));
}

/** Over the last minute, or as much of it as the page has seen. */
function showRate(/** @type {number} */ accepted) {
  const atMs = performance.now();
  // A count that has fallen means that weir has restarted.
  samples = samples.filter((sample) => atMs - sample.atMs <= MINUTE_MS && sample.accepted <= accepted);
  const [oldest] = samples;
  samples.push({ atMs, accepted });
  if (!oldest) {
    showFigure("rate", "–", "measuring");
    return;
  }
  const perSecond = ((accepted - oldest.accepted) / (atMs - oldest.atMs)) * 1000;
  if (perSecond >= 10) showFigure("rate", format.whole(perSecond), "readings/s");
  else showFigure("rate", format.whole(perSecond * 60), "readings/min");
}

/** @param {Metric} metric */
function showBacklog(metric) {
  const [buckets, waitingBytes] = [metric("buffer_buckets"), metric("log_unapplied_bytes")];
  const oldest = format.duration(1000 * metric("oldest_unflushed_seconds"));
  const unit = buckets === 1 ? "bucket" : "buckets";
  const inLog = waitingBytes >= 1e6 ? ` and ${format.whole(waitingBytes / 1e6)} MB of log` : "";
  showFigure("backlog", format.whole(buckets), buckets > 0 ? `${unit}${inLog}, oldest ${oldest}` : unit);

  const setAside = metric("set_aside_buckets");
  const troubles = [
    metric("mongodb_up") === 0 &&
      metric("flush_failures_total") > 0 &&
      "weir can't write to MongoDB. Readings are kept in its log until it can.",
    metric("log_bytes") > 0.9 * metric("log_limit_bytes") &&
      "The log is nearly full. When it is, senders are told to wait.",
    setAside > 0 && `MongoDB refuses ${format.counted(setAside, "bucket")}, which weir keeps on disk.`,
  ];
  show(byId("trouble"), troubles.some(Boolean) && troubles.filter(Boolean).join(" "));
}

/** @param {api.Reject} reject */
function refusal({ time, protocol, sender, cause, excerpt }) {
  const origin = [format.moment(Date.parse(time)), protocol.replace("_", " "), sender ?? []]
    .flat()
    .join(" · ");
  return element(
    "li",
    {},
    element("p", {}, cause),
    element("span", { class: "note" }, origin),
    excerpt !== "" && element("code", {}, excerpt),
  );
}
