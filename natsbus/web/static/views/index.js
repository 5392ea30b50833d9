// The views of the main column, by the name that the address's fragment has for each.

import { files } from "./files.js";
import { jobs } from "./jobs.js";
import { needs } from "./needs.js";
import { report } from "./report.js";
import { search } from "./search.js";
import { channel, inbox, session, traffic } from "./timelines.js";
import { waits } from "./waits.js";

/** @import { Children } from "../dom.js" */
/** @import { Place } from "../route.js" */
/** @import { Overview, Page } from "../types.d.ts" */

/**
 * @typedef {object} View
 * @property {string} title
 * @property {string} [about] The line under the title.
 * @property {Children} [above] What stays in place while the content scrolls.
 * @property {Children} content
 * @property {Page} [page] The messages, if it is a timeline.
 *
 * @typedef {(place: Place, overview: Overview) => Promise<View>} Loader
 */

/** @type {Map<string | undefined, Loader>} */
const LOADERS = new Map(Object.entries({ needs, report, traffic, inbox, channel, session, waits, jobs, files, search }));

/** @type {Loader} */
export function loadView(place, overview) {
  const load = LOADERS.get(place.view) ?? needs;
  return load(place, overview);
}
