/** Deploys a module to gateways, or rolls their relay back. Signing stays on the command line, so no page sees the key. */

import { useState } from "preact/hooks";

import { json, request, route } from "../../shared/api";
import type { DeployRequest, Gateway, Uploaded } from "../../shared/apiTypes";
import { bytes, count, plural } from "../../shared/format";
import { type ViewProps, moduleOf } from "../../shared/status";
import { Card, Field } from "../../shared/ui";
import { RolloutBadge, StateBadge, rolloutOf } from "../badges";
import { Form } from "../Form";
import { useAction } from "../hooks";
import { Table } from "../Table";
import { orderEach } from "./orders";

/**
 * Returns whether a file begins as a WebAssembly component, whose layer field after the version is 0 in a core module,
 * or as precompiled code for a small gateway.
 */
function isPrepared(start: string): boolean {
  return (start.startsWith("\0asm") && start.endsWith("\x01\0")) || start.startsWith("\x7fELF");
}

export function Modules({ fleet: { gateways }, admin }: ViewProps) {
  const [picked, setPicked] = useState<readonly string[]>([]);
  const action = useAction(picked.join("/"));
  const chosen = plural(picked.length, "gateway");
  const idle = admin && picked.length > 0 && !action.busy;

  const deploy = (text: (name: string) => string, data: FormData) =>
    action.run(async () => {
      const file = data.get("module") as File;
      if (!isPrepared(await file.slice(0, 8).text()))
        throw new Error(`${file.name} is not a component. Choose the file that weir module sign wrote.`);
      const { module, transfer_bytes } = await json<Uploaded>("modules", {
        method: "POST",
        body: file,
      });
      if (
        !confirm(
          `Deploy ${module.slice(0, 12)} to ${chosen}? It costs ${bytes(transfer_bytes)} for each that lacks it.`,
        )
      )
        return null;
      const decoder = text("decoder");
      await orderEach(picked, (id) =>
        request(decoder ? route`gateways/${id}/decoders/${decoder}/deploy` : route`gateways/${id}/deploy`, {
          method: "POST",
          body: { module, signature: text("signature") } satisfies DeployRequest,
        }),
      );
      return `Module ${module.slice(0, 12)} is ordered for ${chosen}.`;
    });
  const rollBack = () => {
    if (!confirm(`Return ${chosen} to the module before the last deployment?`)) return;
    action.run(async () => {
      await orderEach(picked, (id) => request(route`gateways/${id}/rollback`, { method: "POST" }));
      return `A rollback is ordered for ${chosen}.`;
    });
  };

  const tally = (["running", "pending", "failed"] as const)
    .map((rollout) => [gateways.filter((gateway) => rolloutOf(gateway) === rollout).length, rollout] as const)
    .filter(([number]) => number > 0)
    .map(([number, rollout]) => `${count(number)} ${rollout}`);
  const picker = ({ id }: Gateway) => (
    <label>
      <input
        type="checkbox"
        disabled={!admin}
        checked={picked.includes(id)}
        onChange={(event) =>
          setPicked(event.currentTarget.checked ? [...picked, id] : picked.filter((other) => other !== id))
        }
      />{" "}
      {id}
    </label>
  );
  const actions = (
    <>
      <span class="muted small">{tally.join(" · ")}</span>
      <button
        disabled={!admin}
        onClick={() => setPicked(picked.length < gateways.length ? gateways.map(({ id }) => id) : [])}
      >
        {picked.length < gateways.length ? "Select all" : "Select none"}
      </button>
      <button disabled={!idle} onClick={rollBack}>
        Roll back
      </button>
    </>
  );

  return (
    <div class="sided wide">
      <div class="stack">
        <Card title="Rollout" actions={actions} flush>
          <Table
            label="Modules"
            rows={gateways}
            step={25}
            folding
            columns={[
              { title: "Gateway", cell: picker },
              { title: "State", cell: (gateway) => <StateBadge {...gateway} /> },
              { title: "Runs", cell: (gateway) => <code>{moduleOf(gateway)}</code> },
              {
                title: "Last order",
                broad: true,
                cell: (gateway) => (
                  <>
                    <RolloutBadge gateway={gateway} /> {gateway.module_error}
                  </>
                ),
              },
            ]}
          />
        </Card>
        {action.outcome}
      </div>
      <Card title="Deploy a module">
        <p class="muted">
          Sign it where the key is kept. This writes the file to upload, and prints its signature:
        </p>
        <pre>weir module sign relay.wasm --out signed.wasm</pre>
        <Form onSubmit={deploy}>
          <Field label="Module">
            <input name="module" type="file" accept=".wasm" required disabled={!admin} />
          </Field>
          <Field label="Name, if it is a decoder">
            <input name="decoder" autocomplete="off" disabled={!admin} />
          </Field>
          <Field label="Signature">
            <input
              name="signature"
              required
              pattern="\s*[0-9a-fA-F]{128}\s*"
              title="128 hexadecimal digits"
              autocomplete="off"
              disabled={!admin}
            />
          </Field>
          <button class="primary" disabled={!idle}>
            {picked.length > 0 ? `Deploy to ${chosen}` : "Select gateways to deploy to"}
          </button>
        </Form>
      </Card>
    </div>
  );
}
