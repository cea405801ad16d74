// The client of @a2a-js/sdk 0.3, for serve.mjs.
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "a2a-v03/client";
import { GrpcTransportFactory } from "a2a-v03/client/grpc";

import { serve } from "./serve.mjs";

const TRANSPORTS = {
  JSONRPC: JsonRpcTransportFactory,
  "HTTP+JSON": RestTransportFactory,
  GRPC: GrpcTransportFactory,
};
const STREAMS = { stream: "sendMessageStream", subscribe: "resubscribeTask" };
const UNARY = {
  send: "sendMessage",
  get: "getTask",
  cancel: "cancelTask",
  create_push: "setTaskPushNotificationConfig",
  get_push: "getTaskPushNotificationConfig",
  list_push: "listTaskPushNotificationConfig",
  delete_push: "deleteTaskPushNotificationConfig",
};

/** @param {{url: string, binding: string}} peer */
function connect({ url, binding }) {
  return new ClientFactory({ transports: [new TRANSPORTS[binding]()] }).createFromUrl(url);
}

/**
 * @param {import("a2a-v03/client").Client} client
 * @param {string} call
 * @param {any} params
 * @param {object} options
 */
async function* perform(client, call, params, options) {
  if (call in STREAMS) yield* client[STREAMS[call]](params, options);
  else if (call === "extended_card") yield await client.getAgentCard(options);
  else yield (await client[UNARY[call]](params, options)) ?? {};
}

await serve(connect, perform);
