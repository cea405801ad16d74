// A real OpenID provider, at which users sign in through the browser.

import assert from "node:assert/strict";
import { createHash, generateKeyPairSync, randomUUID } from "node:crypto";
import OidcProvider from "oidc-provider";

const GROUPS = { alice: ["finance"], bob: ["finance"], eve: ["sales"] };

export class Provider {
  #keys = [];
  #callback;

  /** It is stopped with the mesh. A client's own tokens last `clientSeconds`. */
  static async start(mesh, clientSeconds = 600) {
    const provider = Object.assign(new Provider(), { clientSeconds });
    provider.url = await mesh.serve((request, response) => (request.url.startsWith("/back") ? response.end() : provider.#callback(request, response)));
    provider.rotate();
    return provider;
  }

  get issuer() {
    return `[[issuers]]\nname = 'corp'\nurl = '${this.url}'\naudience = 'urn:mesh'\n`;
  }

  /** Signs with a new key from now on, and still publishes the old ones. */
  rotate() {
    this.#keys.unshift(generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" }));
    const hour = 3600;
    this.#callback = new OidcProvider(this.url, {
      jwks: { keys: this.#keys },
      cookies: { keys: [randomUUID()] },
      clients: [
        { client_id: "app", token_endpoint_auth_method: "none", redirect_uris: [`${this.url}/back`] },
        { client_id: "node", client_secret: "s3cret+/=", grant_types: ["client_credentials"], response_types: [] },
      ],
      ttl: { ClientCredentials: this.clientSeconds, AccessToken: hour, Grant: hour, IdToken: hour, Interaction: hour, Session: hour },
      findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
      extraTokenClaims: (_, token) => ({ groups: GROUPS[token.accountId] }),
      features: {
        clientCredentials: { enabled: true },
        resourceIndicators: {
          getResourceServerInfo: (_, audience) => ({ audience, scope: "agents", accessTokenFormat: "jwt" }),
        },
      },
    }).callback();
  }

  /** The access token of `user`, by the authorization code flow. */
  async signIn(browser, user) {
    const verifier = randomUUID() + randomUUID();
    const shared = { client_id: "app", redirect_uri: `${this.url}/back`, resource: "urn:mesh" };
    const challenge = { code_challenge: createHash("sha256").update(verifier).digest("base64url"), code_challenge_method: "S256" };
    const page = await browser.newPage();
    await page.route((url) => url.origin !== this.url, (route) => route.abort());
    await page.goto(`${this.url}/auth?${new URLSearchParams({ ...shared, ...challenge, response_type: "code", scope: "openid agents" })}`);
    await page.locator("[name=login]").fill(user);
    await page.locator("[name=password]").fill("any");
    await page.getByRole("button", { name: "Sign-in" }).click();
    await page.getByRole("button", { name: "Continue" }).click();
    await page.waitForURL(/back/);
    const code = new URL(page.url()).searchParams.get("code");
    await page.close();
    const body = new URLSearchParams({ ...shared, grant_type: "authorization_code", code, code_verifier: verifier });
    const answer = await (await fetch(`${this.url}/token`, { method: "POST", body })).json();
    assert(answer.access_token, JSON.stringify(answer));
    return answer.access_token;
  }
}
