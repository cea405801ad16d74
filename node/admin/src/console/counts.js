// The mesh's counts of tasks, added up for the page.

import { ApiError } from "./api.js";
import { sum } from "./dom.js";

/**
 * @import {Counts, Gathered, Replica} from "./api.js"
 * @import {Tone} from "./dom.js"
 * @typedef {Gathered<Counts> | ApiError | undefined} Counted Nothing while they load.
 */

export const UNFINISHED_STATES = ["submitted", "working", "input-required", "auth-required"];

/** @param {string} state */
export const hasEnded = (state) => !UNFINISHED_STATES.includes(state);
/** @param {string | null} state */
export const hasFailed = (state) => state === "failed" || state === "rejected";

/** @type {Record<string, Tone | undefined>} */
const TONES = {
  completed: "good", failed: "bad", rejected: "bad", canceled: "off",
  submitted: "busy", working: "busy", "input-required": "warn", "auth-required": "warn",
};

/** @param {string | null} state A task's. */
export const toneOfState = (state) => TONES[state ?? ""] ?? "off";

/** @param {Counted} counts */
export const known = (counts) => (counts instanceof ApiError ? undefined : counts);

/** Nothing if they are not known. @param {Counted} counts @param {string} [agent] */
export function totals(counts, agent) {
  const body = known(counts)?.body;
  if (!body) return undefined;
  /** @param {{agent: string, tasks: number}[]} groups */
  const total = (groups) => sum(groups.filter((it) => agent === undefined || it.agent === agent).map((it) => it.tasks));
  return {
    all: total(body.tasks),
    unfinished: total(body.tasks.filter((it) => !hasEnded(it.state))),
    failed: total(body.tasks.filter((it) => hasFailed(it.state))),
    stuck: total(body.stuck),
  };
}

/** @param {Counted} counts @param {Replica} replica @param {string} reason */
export const stuckAt = (counts, replica, reason) => sum((known(counts)?.body.stuck ?? [])
  .filter((it) => it.agent === replica.name && it.worker === replica.node && it.reason === reason)
  .map((it) => it.tasks));
