// The admin listener's API. URLs are relative, so a proxy may serve the console under any path.

import { query } from "./view.js";

/**
 * @typedef {object} MeshNode
 * @property {string} name Two nodes can share one.
 * @property {string} id
 * @property {string} zone
 * @property {"core" | "invited"} role
 * @property {"self" | "alive" | "suspect" | "dead" | "left" | "left-out"} state
 * @property {boolean} drained
 * @property {boolean} oldSecret
 * @property {string | null} lastSeen Of one that is down.
 * @property {"direct" | "relayed" | null} path From the node that answers.
 * @property {string | null} via The name of a relayed path's relay.
 * @property {number | null} roundTripMs
 * @property {string[]} relays The ids of the nodes through which it can be dialled.
 * @property {string} version
 * @property {string[]} agents
 * @property {string[]} notGranted
 * @property {number | null} clockOffsetMs How far its clock is ahead of that of the node that answers.
 */

/**
 * @typedef {object} Replica
 * @property {string} name
 * @property {string} node
 * @property {string} nodeId
 * @property {boolean} available
 * @property {boolean} discovered
 * @property {string[]} skills
 * @property {string} [problem]
 * @property {"closed" | "desensitized" | "open" | "recovering"} breaker
 * @property {number} successRate Over `measuredTurns`, and meaningless if that is 0.
 * @property {number} measuredTurns
 * @property {number | null} latencyMs
 * @property {number} turns Of a peer's replica, only those that this node gave it.
 * @property {number} maxConcurrent
 */

/**
 * @typedef {object} Point
 * @property {number} time
 * @property {number} completed
 * @property {number} failed
 * @property {number} refused
 * @property {number | null} p50Ms
 * @property {number | null} p99Ms
 *
 * @typedef {{stepSeconds: number, points: Point[]}} Stats
 */

/**
 * @typedef {object} Task
 * @property {string} id
 * @property {string} agent
 * @property {string} caller
 * @property {string} contextId
 * @property {string} state
 * @property {string} home
 * @property {string | null} worker
 * @property {string} created
 * @property {string} updated
 * @property {string} text
 * @property {{reason: string, since: string, ahead: number | null, text: string} | null} waiting
 * @property {boolean} stuck
 * @property {boolean} canceling
 * @property {string | null} failure The last line of the reason.
 * @property {boolean} fromWorker
 */

/**
 * @typedef {object} Step
 * @property {string} time
 * @property {"turn" | "status" | "output"} kind
 * @property {string | null} state
 * @property {string | null} cause
 * @property {string} [worker] The one that the turn was taken back from.
 * @property {string} text
 *
 * @typedef {Task & {workers: string[], timeline: Step[]}} TaskDetail
 * @typedef {{nodes: MeshNode[], replicas: Replica[], stats: Stats}} Mesh
 */

/**
 * @typedef {object} Counts
 * @property {{agent: string, state: string, tasks: number}[]} tasks Of all that are stored.
 * @property {{agent: string, reason: string, worker: string | null, tasks: number, since: string}[]} stuck
 *
 * @typedef {{id: string, outcome: "canceled" | "ended" | "pending" | "failed", state: string | null, detail: string | null}} Canceled
 */

/**
 * @template T
 * @typedef {{body: T, unanswered: string | null}} Gathered With the names of the nodes whose part it lacks.
 */

/**
 * @typedef {{text?: string, data?: unknown, url?: string, filename?: string}} Part
 * @typedef {{messageId: string, contextId?: string, parts?: Part[]}} Message
 * @typedef {{artifactId: string, name?: string, parts?: Part[]}} Artifact
 * @typedef {{state: string, message?: Message}} Status
 *
 * @typedef {object} StreamItem Of A2A 1.0, or an error. It has one of these.
 * @property {{id: string, contextId: string, status: Status, artifacts?: Artifact[]}} [task]
 * @property {{status: Status}} [statusUpdate]
 * @property {{artifact: Artifact, append?: boolean}} [artifactUpdate]
 * @property {Message} [message]
 * @property {string} [error]
 */

/** A frozen node accepts connections and never answers. */
const TIMEOUT_MS = 10_000;
/** The node waits 4 s for its peers, up to four times for one question. */
const GATHER_TIMEOUT_MS = 20_000;
/** It also waits for agents, and tries again with force. */
const CANCEL_TIMEOUT_MS = 60_000;
/** The most tasks that the node lists or cancels at once. */
export const MOST_LISTED = 1000;
const TOKEN_KEY = "a2a-mesh admin token";

export class ApiError extends Error {
  /** @param {number} status 0 if nothing answered. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A browser that blocks site data throws at any use of storage. @template T @param {(storage: Storage) => T} use */
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

let token = stored((storage) => storage.getItem(TOKEN_KEY));
let skewMs = 0;

export const hasToken = () => token !== null;

/** @param {string | null} value */
export function setToken(value) {
  token = value;
  stored((storage) => (value === null ? storage.removeItem(TOKEN_KEY) : storage.setItem(TOKEN_KEY, value)));
}

/** The time by the node's clock, to about a second. The browser's may be far off. */
export const now = () => Date.now() + skewMs;

/**
 * @param {string} path @param {AbortSignal} signal @param {object} [posted]
 * @returns {Promise<Response | ApiError>} Throws if nothing answers.
 */
async function request(path, signal, posted) {
  const response = await fetch(`api/${path}`, {
    method: posted ? "POST" : "GET",
    headers: { ...(token !== null && { authorization: `Bearer ${token}` }), ...(posted && { "content-type": "application/json" }) },
    body: JSON.stringify(posted),
    cache: "no-store",
    signal,
  });
  // The header is rounded down to the second.
  skewMs = Date.parse(response.headers.get("date") ?? "") + 500 - Date.now() || 0;
  if (response.ok) return response;
  const refusal = await response.json().catch(() => null);
  return new ApiError(response.status, refusal?.error ?? `HTTP ${response.status}`);
}

/**
 * @param {string} path @param {number} timeoutMs @param {AbortSignal} [signal] @param {object} [posted]
 * @returns {Promise<Gathered<any> | ApiError>}
 */
async function call(path, timeoutMs, signal, posted) {
  const timeout = AbortSignal.timeout(timeoutMs);
  try {
    const response = await request(path, signal ? AbortSignal.any([signal, timeout]) : timeout, posted);
    if (response instanceof ApiError) return response;
    return { body: await response.json(), unanswered: response.headers.get("a2a-mesh-unanswered") };
  } catch (error) {
    if (error instanceof SyntaxError) return new ApiError(200, "the answer is not JSON");
    return new ApiError(0, timeout.aborted ? `no answer in ${timeoutMs / 1000} s` : "the connection failed");
  }
}

/** @param {Gathered<any> | ApiError} answer */
const bodyOf = (answer) => (answer instanceof ApiError ? answer : answer.body);

/** @param {AbortSignal} signal @returns {Promise<Mesh | ApiError>} */
export async function mesh(signal) {
  const answers = await Promise.all(["nodes", "agents", "stats"].map((path) => call(path, TIMEOUT_MS, signal)));
  const [nodes, replicas, stats] = answers.map(bodyOf);
  return answers.find((answer) => answer instanceof ApiError) ?? { nodes, replicas, stats };
}

/** @param {AbortSignal} signal @returns {Promise<Gathered<Counts> | ApiError>} */
export const counts = (signal) => call("counts", GATHER_TIMEOUT_MS, signal);

/**
 * @param {import("./view.js").Search} search @param {number} limit @param {AbortSignal} [signal]
 * @returns {Promise<Gathered<Task[]> | ApiError>} The newest first.
 */
export const tasks = (search, limit, signal) => call(`tasks?${query({ ...search, limit: `${limit}` })}`, GATHER_TIMEOUT_MS, signal);

/** @param {string} id @param {AbortSignal} signal @returns {Promise<TaskDetail | ApiError>} */
export const task = (id, signal) => call(`tasks/${encodeURIComponent(id)}`, GATHER_TIMEOUT_MS, signal).then(bodyOf);

/** @param {string[]} ids @param {boolean} force @returns {Promise<Gathered<Canceled[]> | ApiError>} */
export const cancel = (ids, force) => call("cancel", CANCEL_TIMEOUT_MS, undefined, { ids, force });

/**
 * An agent may take as long as it likes, so only `signal` ends the wait.
 * @param {{target: string, text: string, caller?: string, contextId: string, taskId: string}} message
 * @param {AbortSignal} signal
 */
export async function send(message, signal) {
  const response = await request("send", signal, message).catch(() => new ApiError(0, "the connection failed"));
  return response instanceof ApiError ? response : itemsOf(response);
}

/** One for each line. @param {Response} response @returns {AsyncGenerator<StreamItem>} */
async function* itemsOf(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  try {
    for (let read; (read = await reader?.read()) && !read.done;) {
      const lines = (rest + read.value).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines) if (line) yield JSON.parse(line);
    }
  } catch (error) {
    yield { error: error instanceof SyntaxError ? "the answer is not JSON" : "the connection failed" };
  }
}
