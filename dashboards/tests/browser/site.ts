/** A central with tokens and one gateway, for what the demo never does: go wrong. */

import { execFile } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import path from "node:path";
import { promisify } from "node:util";
import type { Page } from "playwright-core";
import { onTestFinished } from "vitest";

import { type Running, program, start } from "./harness";

export const TOKENS = { read: "read-0123456789abcdef", admin: "admin-0123456789abcdef" };

export const MARKUP = `<img src=x onerror='alert("x")'>`;

export async function signIn(page: Page, token: string) {
  await page.getByLabel("Token").fill(token);
  await page.getByRole("button", { name: "Sign in" }).click();
}

export const POLICY = `name = "tank"
topic = "sdm/{place}"
period = "2s"
tolerance = { level = 0.5 }
alarm = [{ name = "dry", measure = "level", below = 10, hold = "1ms" }]
`;

async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** Everything that it starts ends with the test. */
export async function makeSite({ id = "north", policy = POLICY } = {}) {
  const folder = await mkdtemp(path.join(tmpdir(), "weir-"));
  const started: Running[] = [];
  onTestFinished(async () => {
    await Promise.all(started.map((each) => each.stop("SIGKILL")));
    await rm(folder, { recursive: true });
  });
  const file = (name: string) => path.join(folder, name);
  const weir = async (...args: string[]) =>
    (await promisify(execFile)(program("weir"), args, { cwd: folder, timeout: 120_000 })).stdout;
  const run = async (...args: Parameters<typeof start>) => {
    const running = await start(...args);
    started.push(running);
    return running;
  };

  const [http, broker, local] = await Promise.all([freePort(), freePort(), freePort()]);
  const files = {
    "read.token": TOKENS.read,
    "admin.token": TOKENS.admin,
    "policy.toml": policy,
    "central.toml": `data_dir = "central"
http = "127.0.0.1:${http}"
broker.listen = "127.0.0.1:${broker}"
tokens = { read.file = "read.token", admin.file = "admin.token" }
`,
    "gateway.toml": `id = "${id}"
data_dir = "gateway"
local.listen = "127.0.0.1:${local}"
uplink = { url = "mqtt://127.0.0.1:${broker}", max_backoff = "300ms" }
${await weir("keygen")}
[[stream]]
${policy}`,
  };
  for (const [name, text] of Object.entries(files)) await writeFile(file(name), text);
  const twin = files["gateway.toml"].replace('"gateway"', '"twin"').replace(`:${local}"`, ':0"');
  await writeFile(file("twin.toml"), twin);
  await writeFile(file("east.toml"), twin.replace(`"${id}"`, '"east"').replace('"twin"', '"east"'));
  const url = `http://127.0.0.1:${http}`;

  /** Calls central as another admin would, and returns the response's text. */
  const api = async (method: string, route: string, body?: string | object) => {
    const response = await fetch(`${url}/api/v1/${route}`, {
      method,
      headers: { authorization: `Bearer ${TOKENS.admin}` },
      body: typeof body === "object" ? JSON.stringify(body) : body,
    });
    if (!response.ok) throw new Error(`${method} ${route}: ${await response.text()}`);
    return response.text();
  };

  return {
    url,
    api,
    file,
    weir,
    central: () => run(program("weir"), ["central", "--config", file("central.toml")], /serving http/),
    gateway: () => run(program("weir-gateway"), ["--config", file("gateway.toml")], /devices can publish/),
    /** A second box with the gateway's id. */
    twin: () => run(program("weir-gateway"), ["--config", file("twin.toml")], /devices can publish/),
    /** Another gateway, whose id sorts first. */
    east: () => run(program("weir-gateway"), ["--config", file("east.toml")], /devices can publish/),
    publish: async (messages: { topic: string; payload: string }[]) => {
      const arrival = new Date().toISOString();
      await writeFile(
        file("capture.jsonl"),
        messages.map((each) => `${JSON.stringify({ ...each, arrival })}\n`),
      );
      await weir("replay", "capture.jsonl", "--policy", "policy.toml", "--to", `mqtt://127.0.0.1:${local}`);
    },
  };
}
