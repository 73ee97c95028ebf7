/** Shows the readings that the relay decodes from a pasted message, as `weir decode` does. */

import { useCallback, useMemo, useState } from "preact/hooks";

import { plural } from "../shared/format";
import { dateTime } from "../shared/time";
import { Badge, Card, Choice, Field, Notice, Select } from "../shared/ui";
import { useZone } from "../shared/zone";
import { type Draft, FORMATS, bytesOf, draftOf } from "./payloads";
import type { Outcome, Relay } from "./relay/client";
import type { Description, Note, Reading } from "./relay/module";
import { useLatest } from "./useLatest";

type Reader = "policy" | keyof typeof FORMATS;

const MAX_ROWS = 20;
const READERS = [
  ["policy", "This policy"] as const,
  ...Object.entries(FORMATS).map(([format, { name }]) => [format as Reader, name] as const),
];

export function PayloadTester({ relay, outcome }: { relay: Relay; outcome: Outcome }) {
  const [reader, setReader] = useState<Reader>("policy");
  const [typed, setTyped] = useState<Draft>();
  const first = outcome.report.example;
  const draft = useMemo(
    () => typed ?? (reader === "policy" ? draftOf(first.topic, first.payload) : FORMATS[reader].example),
    [typed, reader, first],
  );
  const policy = reader === "policy" ? outcome.policy : `name = "any"\ntopic = "#"\nformat = "${reader}"\n`;
  const { value, error, busy } = useLatest(
    useCallback(
      async () => relay.call("describe", policy, draft.topic, bytesOf(draft)),
      [relay, policy, draft],
    ),
  );
  const edit = (change: Partial<Draft>) => setTyped({ ...draft, ...change });

  return (
    <Card
      title="Payload tester"
      actions={
        typed && (
          <button class="quiet" onClick={() => setTyped(undefined)}>
            Show the example
          </button>
        )
      }
    >
      <div class="row fields">
        <Select<Reader> label="Read with" options={READERS} value={reader} onChange={setReader} />
        <Field label="Topic">
          <input
            value={draft.topic}
            autocapitalize="off"
            onInput={(event) => edit({ topic: event.currentTarget.value })}
          />
        </Field>
        <Choice
          label="The payload's spelling"
          options={[
            ["text", "Text"],
            ["hex", "Hex"],
          ]}
          value={draft.spelling}
          onChange={(spelling) => edit({ spelling })}
        />
      </div>
      <textarea
        aria-label="Payload"
        rows={3}
        spellcheck={false}
        autocapitalize="off"
        value={draft.payload}
        onInput={(event) => edit({ payload: event.currentTarget.value })}
      />
      <div class="stack" aria-busy={busy}>
        {error ? <Read description={{ rejected: error }} /> : value && <Read description={value} />}
      </div>
    </Card>
  );
}

function noteText({ field, effect, detail, reason }: Note): string {
  const subject = [field, detail && `(${detail})`].filter(Boolean).join(" ") || "A row";
  return `${subject}: ${effect.replaceAll("_", " ")}. ${reason}`;
}

function Read({
  description: { readings = [], rejected, notes = [], warnings = [] },
}: {
  description: Description;
}) {
  const remarks = [...new Set([...notes.map(noteText), ...warnings])];
  return (
    <>
      {remarks.length > 0 && <Notice tone="warn">{remarks.join("\n")}</Notice>}
      {rejected === undefined ? (
        <Rows readings={readings} />
      ) : (
        <Notice tone="warn">Rejected: {rejected}</Notice>
      )}
    </>
  );
}

function Rows({ readings }: { readings: Reading[] }) {
  if (readings.length === 0)
    return <Notice tone="info">The message is understood, and holds no readings.</Notice>;
  return (
    <div class="scroll described">
      {readings.slice(0, MAX_ROWS).map((reading, index) => (
        <Row key={index} reading={reading} />
      ))}
      {readings.length > MAX_ROWS && (
        <p class="muted">and {plural(readings.length - MAX_ROWS, "more row")}</p>
      )}
    </div>
  );
}

function Row({ reading: { time, dimensions, values, states } }: { reading: Reading }) {
  const zone = useZone();
  const roles = {
    time: { time: dateTime(Date.parse(time), zone) },
    dimension: dimensions,
    measure: values,
    state: states,
  };
  return (
    <table>
      <tbody>
        {Object.entries(roles).flatMap(([role, fields]) =>
          Object.entries(fields).map(([name, value]) => (
            <tr key={`${role} ${name}`}>
              <td>{name}</td>
              <td>
                <code>{value}</code>
              </td>
              <td class="number">
                <Badge tone={role === "measure" || role === "state" ? "info" : undefined}>{role}</Badge>
              </td>
            </tr>
          )),
        )}
      </tbody>
    </table>
  );
}
