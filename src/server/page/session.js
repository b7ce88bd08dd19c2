// Signing in with a token, where weir asks for one.

import * as api from "./api.js";
import { byId, control, element, show } from "./dom.js";

/** @param {string} token */
function restartWith(token) {
  api.setToken(token);
  location.reload();
}

/** A link can't carry a header, so the page fetches the file itself. */
async function download(/** @type {HTMLAnchorElement} */ link) {
  const file = await (await api.get(link.href, {}, null)).blob();
  const href = URL.createObjectURL(file);
  element("a", { href, download: link.download }).click();
  URL.revokeObjectURL(href);
}

export function startSession() {
  byId("sign-in").addEventListener("submit", (event) => {
    event.preventDefault();
    restartWith(control("token").value.trim());
  });
  if (!api.token()) return;
  byId("sign-out").hidden = false;
  byId("sign-out").addEventListener("click", () => restartWith(""));
  byId("downloads").addEventListener("click", (event) => {
    if (!(event.target instanceof HTMLAnchorElement && event.target.href)) return;
    event.preventDefault();
    download(event.target).catch((error) =>
      show(byId("chart-problem"), `The download failed: ${error.message}`),
    );
  });
}

/**
 * Shows the form if `error` calls for a token, and throws it on.
 * @param {unknown} error
 * @returns {never}
 */
export function askForToken(error) {
  if (error instanceof api.Refused && byId("sign-in").hidden) {
    byId("sign-in").hidden = false;
    show(byId("sign-in-problem"), api.token() !== "" && error.message);
    control("token").focus();
  }
  throw error;
}
