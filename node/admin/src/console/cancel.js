// The dialog that cancels tasks. It lists them first and then cancels by id, so a task that begins meanwhile is spared.

import * as api from "./api.js";
import { UNFINISHED_STATES } from "./counts.js";
import { badge, byId, groupBy, h, plural, render, some } from "./dom.js";
import { withToken } from "./login.js";
import { stateBadge } from "./task.js";

/**
 * @import {Canceled, Task} from "./api.js"
 * @import {Tone} from "./dom.js"
 * @import {Search} from "./view.js"
 *
 * @typedef {object} Job
 * @property {Task[] | undefined} tasks Nothing until they are found.
 * @property {Map<string, Canceled>} outcomes
 * @property {boolean} isBusy
 * @property {string} problem
 * @property {string | null} unanswered
 * @property {() => void} changed Called when tasks may have ended.
 */

/** The worst first. @type {Record<Canceled["outcome"], [Tone, string]>} */
const OUTCOMES = { failed: ["bad", "not canceled"], pending: ["warn", "not confirmed"], ended: ["off", "ended otherwise"], canceled: ["good", "canceled"] };

const dialog = /** @type {HTMLDialogElement} */ (byId("cancel"));
/** @type {Job | undefined} */
let current;

/** @param {Task[] | undefined} tasks @param {() => void} changed */
function begin(tasks, changed) {
  current = { tasks, outcomes: new Map(), isBusy: false, problem: "", unanswered: null, changed };
  draw(current);
  dialog.showModal();
  return current;
}

/** @param {Task} task @param {() => void} changed */
export function cancelTask(task, changed) {
  begin([task], changed);
}

/** The unfinished tasks of the search, on whatever page. @param {Search} search @param {() => void} changed */
export async function cancelMatching(search, changed) {
  const job = begin(undefined, changed);
  const states = (search.state ?? "unfinished").split(",").filter((it) => ["unfinished", ...UNFINISHED_STATES].includes(it.trim()));
  const found = states.length === 0
    ? { body: [], unanswered: null }
    : await withToken("Canceling", () => api.tasks({ ...search, state: states.join(), before: "" }, api.MOST_LISTED));
  if (found === undefined) return dialog.close();
  if (found instanceof api.ApiError) job.problem = `The tasks cannot be found: ${found.message}.`;
  else Object.assign(job, { tasks: found.body, unanswered: found.unanswered });
  draw(job);
}

/** @param {Job} job @param {Task[]} tasks @param {boolean} force */
async function run(job, tasks, force) {
  Object.assign(job, { isBusy: true, problem: "" });
  draw(job);
  const answer = await withToken("Canceling", () => api.cancel(tasks.map(({ id }) => id), force));
  job.isBusy = false;
  if (answer instanceof api.ApiError) {
    job.problem = `The request failed: ${answer.message}.${answer.status === 0 || answer.status >= 500 ? " The node may have carried it out." : ""}`;
  } else if (answer) {
    for (const outcome of answer.body) job.outcomes.set(outcome.id, outcome);
    job.unanswered ??= answer.unanswered;
  }
  draw(job);
  job.changed();
}

/** @param {Task} task @param {Canceled | undefined} result */
function row(task, result) {
  return h("tr", { key: task.id },
    h("td", "w-outcome", result ? badge(...OUTCOMES[result.outcome]) : stateBadge(task)),
    h("td", "w-agent name", task.agent),
    h("td", {},
      h("p", "clip", task.text.trim() || "(no text)"),
      h("p", "quiet name", h("code", {}, task.id), ` from ${task.caller}`),
      result?.outcome === "ended" && h("p", "why", `It is ${result.state}.`),
      result?.detail && h("p", "why", result.detail)));
}

/** @param {Job} job */
function titleOf({ tasks, outcomes, isBusy, problem }) {
  if (!tasks) return problem ? "Cancel tasks" : "Finding the tasks…";
  if (isBusy) return "Canceling…";
  if (outcomes.size === 0) return tasks.length > 0 ? `Cancel ${plural(tasks.length, "task")}?` : "No unfinished task matches";
  return Object.entries(OUTCOMES).toReversed().flatMap(([outcome, [, words]]) => {
    const count = [...outcomes.values()].filter((it) => it.outcome === outcome).length;
    return count > 0 ? `${count} ${words}` : [];
  }).join(", ");
}

/** @param {Job} job */
function draw(job) {
  if (job !== current) return;
  const { tasks = [], outcomes, isBusy, problem, unanswered } = job;
  const isAsking = outcomes.size === 0 && tasks.length > 0;
  /** @param {Task} task */
  const rank = (task) => Object.keys(OUTCOMES).indexOf(outcomes.get(task.id)?.outcome ?? "");
  const left = tasks.filter(({ id }) => ["failed", "pending"].includes(outcomes.get(id)?.outcome ?? ""));
  const agents = groupBy(tasks, (task) => task.agent).map(([name, all]) => `${all.length} for ${name}`);
  const disabled = isBusy ? "" : undefined;
  render(dialog,
    h("h2", { id: "cancel-title", "aria-live": "polite" }, titleOf(job)),
    isAsking && h("p", "quiet", `${some(agents, 5)}. This cannot be undone. It needs the admin token, and the audit log names its holder.`),
    tasks.length === api.MOST_LISTED && h("p", "notice warn", `These are the newest ${api.MOST_LISTED}. Cancel again for any others.`),
    unanswered && h("p", "notice warn", `No answer from ${unanswered}. Tasks there may be missing.`),
    tasks.length > 0 && h("div", "scroll", h("table", {}, h("tbody", {},
      tasks.toSorted((a, b) => rank(a) - rank(b)).map((task) => row(task, outcomes.get(task.id)))))),
    left.length > 0 && h("p", "quiet", "Try again to learn whether they have ended since. Force makes a task fail with an unknown outcome, and its agent may go on with the work."),
    problem && h("p", { class: "notice bad", role: "alert" }, problem),
    h("footer", {},
      h("button", { autofocus: "", onclick: () => dialog.close() }, isAsking && !isBusy ? "Go back" : "Close"),
      isAsking && h("button", { class: "danger", disabled, onclick: () => run(job, tasks, false) }, `Cancel ${plural(tasks.length, "task")}`),
      left.length > 0 && h("button", { disabled, onclick: () => run(job, left, false) }, "Try again"),
      left.length > 0 && h("button", { class: "danger", disabled, onclick: () => run(job, left, true) }, `Force ${plural(left.length, "task")} to end`)));
}
