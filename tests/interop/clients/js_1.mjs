// The client of @a2a-js/sdk 1.x, for serve.mjs.
import { generateKeyPairSync } from "node:crypto";

import * as a2a from "a2a-v1";
import { AgentCardResolver, ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "a2a-v1/client";
import { GrpcTransportFactory } from "a2a-v1/client/grpc";

import { serve } from "./serve.mjs";

const TRANSPORTS = {
  JSONRPC: JsonRpcTransportFactory,
  "HTTP+JSON": RestTransportFactory,
  GRPC: GrpcTransportFactory,
};
const Config = a2a.TaskPushNotificationConfig;
// The method, and the types of its request and its result.
const UNARY = {
  get: ["getTask", a2a.GetTaskRequest, a2a.Task],
  list: ["listTasks", a2a.ListTasksRequest, a2a.ListTasksResponse],
  cancel: ["cancelTask", a2a.CancelTaskRequest, a2a.Task],
  create_push: ["createTaskPushNotificationConfig", Config, Config],
  get_push: ["getTaskPushNotificationConfig", a2a.GetTaskPushNotificationConfigRequest, Config],
  list_push: [
    "listTaskPushNotificationConfig",
    a2a.ListTaskPushNotificationConfigsRequest,
    a2a.ListTaskPushNotificationConfigsResponse,
  ],
  delete_push: ["deleteTaskPushNotificationConfig", a2a.DeleteTaskPushNotificationConfigRequest],
};

const verify = a2a.verifyAgentCardSignature(async (keyId, keySetUrl) => {
  const { keys } = await (await fetch(keySetUrl)).json();
  return keys.find((key) => key.kid === keyId);
});

/**
 * Signs a card with the SDK, and verifies it as JSON and as the SDK's resolver returns it.
 * @param {object} card
 */
async function verifyOwnSignature(card) {
  const { privateKey, publicKey } = generateKeyPairSync("ed25519");
  const signed = await a2a.generateAgentCardSignature(privateKey, { alg: "EdDSA", kid: "k", typ: "JOSE" })(card);
  const check = a2a.verifyAgentCardSignature(async () => publicKey);
  const passes = (form) => check(form).then(() => true, () => false);
  const resolved = AgentCardResolver.default.normalizeAgentCard(signed);
  return { asJson: await passes(signed), resolved: await passes(resolved) };
}

/** @param {{url: string, binding: string}} peer */
async function connect({ url, binding }) {
  const card = await AgentCardResolver.default.resolve(url);
  const served = await (await fetch(url + a2a.AGENT_CARD_PATH)).json();
  const factory = new ClientFactory({ transports: [new TRANSPORTS[binding]()] });
  return { card, served, client: await factory.createFromUrl(url) };
}

/**
 * @param {Awaited<ReturnType<typeof connect>>} peer
 * @param {string} call
 * @param {any} params
 * @param {object} options
 */
async function* perform({ card, served, client }, call, params, options) {
  if (call === "send") {
    const result = await client.sendMessage(a2a.SendMessageRequest.fromJSON(params), options);
    yield "messageId" in result ? { message: a2a.Message.toJSON(result) } : { task: a2a.Task.toJSON(result) };
  } else if (call === "stream" || call === "subscribe") {
    const events =
      call === "stream"
        ? client.sendMessageStream(a2a.SendMessageRequest.fromJSON(params), options)
        : client.resubscribeTask(a2a.SubscribeToTaskRequest.fromJSON(params), options);
    for await (const event of events) yield a2a.StreamResponse.toJSON(event);
  } else if (call === "verify_card") {
    const changed = { ...(params.asJson ? served : card), ...params.changes };
    await verify(changed);
    yield changed;
  } else if (call === "verify_own_signature") {
    yield await verifyOwnSignature(params.card);
  } else if (call === "extended_card") {
    yield a2a.AgentCard.toJSON(await client.getAgentCard(options, params.verify ? verify : undefined));
  } else {
    const [method, Request, Result] = UNARY[call];
    const result = await client[method](Request.fromJSON(params), options);
    yield Result ? Result.toJSON(result) : {};
  }
}

await serve(connect, perform);
