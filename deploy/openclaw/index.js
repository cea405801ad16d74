// Passes OpenClaw's tool calls and gateway methods to an a2a-mesh node, which decides everything.

/** @import { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry" */

import { Listener, NodeError } from "./listener.js";
// The node's tools/list, which OpenClaw needs at once, although the node may start later.
// The argument `conversation` is left out, because the session key takes its place.
import tools from "./tools.json" with { type: "json" };

/**
 * As `openclaw.plugin.json` declares it, once OpenClaw has filled in defaults and secrets.
 *
 * @typedef {object} Config
 * @property {string} url
 * @property {string} [token]
 * @property {string} metricsPath
 * @property {string} adminUrl
 * @property {string} [adminToken]
 */

/**
 * @param {OpenClawPluginApi} api
 * @param {Listener} node
 */
function registerTools(api, node) {
  for (const { name, description, inputSchema } of tools) {
    api.registerTool(
      ({ sessionKey }) => ({
        name,
        label: name,
        description,
        parameters: inputSchema,
        async execute(_id, args, signal) {
          const result = await node.callTool(name, args, sessionKey, signal);
          return { content: result.content, details: result.structuredContent };
        },
      }),
      { name, optional: true },
    );
  }
}

/**
 * All but `a2a.status` have the names and shapes of openclaw-a2a-gateway's methods.
 *
 * @param {OpenClawPluginApi} api
 * @param {Listener} node
 * @param {Config} config
 */
function registerMethods(api, node, config) {
  /**
   * @param {string} name
   * @param {"operator.read" | "operator.write" | "operator.admin"} scope
   * @param {(params: Record<string, unknown>) => Promise<unknown>} answer
   */
  const method = (name, scope, answer) =>
    api.registerGatewayMethod(
      name,
      async ({ params, respond }) => {
        try {
          respond(true, await answer(params));
        } catch (error) {
          if (!(error instanceof NodeError)) throw error;
          respond(false, error.payload, { code: error.code, message: error.message });
        }
      },
      { scope },
    );

  method("a2a.status", "operator.read", async () => {
    const { structuredContent } = await node.callTool("a2a_agents", {});
    return { url: config.url, ...structuredContent };
  });

  method("a2a.metrics", "operator.read", async () => ({
    metrics: await node.request("GET", config.metricsPath),
  }));

  // The log tells of every caller, not only of this one.
  method("a2a.audit", "operator.admin", async ({ count = 50 }) => {
    const admin = new Listener(config.adminUrl, config.adminToken);
    const entries = await admin.request("GET", `/api/audit?count=${encodeURIComponent(`${count}`)}`);
    return { entries, count: entries.length };
  });

  method("a2a.send", "operator.write", async (params) => {
    const sent = await node.request("POST", "/a2a/send", params);
    if (sent.statusCode === 200) return sent;
    throw new NodeError("UNAVAILABLE", `the send failed: ${JSON.stringify(sent.response)}`, sent);
  });

  method("a2a.pushNotification.register", "operator.write", (params) =>
    node.request("POST", "/a2a/push/register", params),
  );

  method("a2a.pushNotification.unregister", "operator.write", ({ taskId }) => {
    if (!taskId) throw new NodeError("INVALID_REQUEST", "taskId is required");
    return node.request("DELETE", `/a2a/push/${encodeURIComponent(`${taskId}`)}`);
  });
}

export default {
  id: "a2a-mesh",
  /** @param {OpenClawPluginApi} api */
  register(api) {
    const config = /** @type {Config} */ (api.pluginConfig);
    const node = new Listener(config.url, config.token);
    registerTools(api, node);
    registerMethods(api, node, config);
  },
};
