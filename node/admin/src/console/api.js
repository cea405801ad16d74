// The admin listener's API. URLs are relative, so a proxy may serve the console under any path.

/**
 * @typedef {object} MeshNode
 * @property {string} name Two nodes can share one.
 * @property {string} id
 * @property {string} zone
 * @property {"core" | "invited"} role
 * @property {"self" | "alive" | "suspect" | "dead" | "left"} state
 * @property {"direct" | "relayed" | null} path From the node that answers.
 * @property {string | null} via The name of a relayed path's relay.
 * @property {number | null} roundTripMs
 * @property {string[]} relays The ids of the nodes through which it can be dialled.
 * @property {string} version
 * @property {string[]} agents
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
 * @property {number} successRate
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
 */

/**
 * @typedef {object} Step
 * @property {string} time
 * @property {"turn" | "status" | "output"} kind
 * @property {string | null} state
 * @property {string | null} cause
 * @property {string} text
 *
 * @typedef {Task & {timeline: Step[]}} TaskDetail
 * @typedef {{nodes: MeshNode[], replicas: Replica[], stats: Stats}} Mesh
 */

/** A frozen node accepts connections and never answers. */
const TIMEOUT_MS = 5000;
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

/** @param {string} path @returns {Promise<any>} The answer, or an `ApiError`. */
async function get(path) {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  let response, text;
  try {
    const headers = token === null ? undefined : { authorization: `Bearer ${token}` };
    response = await fetch(`api/${path}`, { headers, signal, cache: "no-store" });
    text = await response.text();
  } catch {
    return new ApiError(0, signal.aborted ? `no answer in ${TIMEOUT_MS / 1000} s` : "the connection failed");
  }
  // The header is rounded down to the second.
  skewMs = Date.parse(response.headers.get("date") ?? "") + 500 - Date.now() || 0;
  try {
    const body = JSON.parse(text);
    return response.ok ? body : new ApiError(response.status, body.error ?? `HTTP ${response.status}`);
  } catch {
    return new ApiError(response.status, response.ok ? "the answer is not JSON" : `HTTP ${response.status}`);
  }
}

/** @returns {Promise<Mesh | ApiError>} */
export async function mesh() {
  const answers = await Promise.all([get("nodes"), get("agents"), get("stats")]);
  const [nodes, replicas, stats] = answers;
  return answers.find((answer) => answer instanceof ApiError) ?? { nodes, replicas, stats };
}

/** @returns {Promise<Task[] | ApiError>} */
export const tasks = () => get("tasks?limit=50");

/** @param {string} id @returns {Promise<TaskDetail | ApiError>} */
export const task = (id) => get(`tasks/${encodeURIComponent(id)}`);
