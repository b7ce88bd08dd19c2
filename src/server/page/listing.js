// One page of sensors as elements, grouped by location.

import { now } from "./api.js";
import { button, element } from "./dom.js";
import * as format from "./format.js";
import { MAX_LINES, lineOf, view } from "./view.js";

/**
 * @import {Latest, Place, Sensor} from "./api.js"
 * @import {Kind} from "./view.js"
 * @typedef {{sensors: Sensor[], latest: Latest[], places: Place[], silentMs: number}} Listing
 */

const FIELDS_SHOWN = 4;
/** For a sensor in the chart. */
const FIELDS_EXPANDED = 200;

/** @param {Listing} listing */
export function groups(listing) {
  const locations = [...new Set(listing.sensors.map((sensor) => sensor.location))];
  locations.sort((a, b) => (a === null ? 1 : b === null ? -1 : a.localeCompare(b)));
  return locations.map((location) => {
    const members = listing.sensors.filter((sensor) => sensor.location === location);
    const count = listing.places.find((place) => place.location === location)?.sensors ?? members.length;
    const title =
      location === null
        ? [element("span", { class: "name" }, "No location")]
        : choosers("location", location);
    return element(
      "div",
      {},
      element("h3", {}, ...title, element("span", { class: "note" }, format.counted(count, "sensor"))),
      element("ul", {}, ...members.map((sensor) => row(sensor, listing))),
    );
  });
}

/**
 * A box to compare it with others, and its name to chart it alone.
 * @type {(by: Kind, name: string) => HTMLElement[]}
 */
function choosers(by, name) {
  const line = lineOf(by, name);
  const full = line < 0 && view.by === by && view.names.length === MAX_LINES;
  const box = {
    role: "checkbox",
    class: line >= 0 && `line-${line}`,
    "aria-checked": `${line >= 0}`,
    "aria-disabled": `${full}`,
    "aria-label": `Compare ${name}`,
    title: full ? `The chart holds ${MAX_LINES} lines` : "Compare",
  };
  return [
    button(`toggle-${by}`, name, box),
    button(`chart-${by}`, name, { class: "plain name", title: name }, name),
  ];
}

/** @type {(sensor: Sensor, listing: Listing) => HTMLElement} */
function row({ sensor, last_time, last_heard }, { latest, silentMs }) {
  const [measuredMs, heardMs] = [Date.parse(last_time), Date.parse(last_heard)];
  const ageMs = now() - Math.min(measuredMs, heardMs);
  const silent = ageMs >= silentMs;
  const title = `Measured ${format.moment(measuredMs)}, last heard ${format.moment(heardMs)}`;
  const age = silent ? `silent ${format.duration(ageMs)}` : format.ago(ageMs);

  const charted = lineOf("sensor", sensor) >= 0;
  const values = latest.filter((value) => value.sensor === sensor);
  const shown = values.slice(0, charted ? FIELDS_EXPANDED : FIELDS_SHOWN).map(latestValue);
  const more = values.length > shown.length && `+${format.whole(values.length - shown.length)} more`;
  return element(
    "li",
    { class: charted && "charted" },
    ...choosers("sensor", sensor),
    element("span", { class: silent ? "note silent" : "note", title }, age),
    element("p", { class: "values" }, ...shown, more),
  );
}

/** @param {Latest} latest */
function latestValue({ field, time, value }) {
  const text = typeof value === "number" ? format.precise(value) : value;
  return element(
    "span",
    { title: format.moment(Date.parse(time)) },
    element("bdi", {}, field),
    " ",
    element("b", {}, text),
  );
}
