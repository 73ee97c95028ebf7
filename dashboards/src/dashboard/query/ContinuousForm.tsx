/** The form that saves a query as a continuous query, which central answers for each window of time, or as an alarm. */

import { useState } from "preact/hooks";

import type { ContinuousQuery } from "../../shared/apiTypes";
import { Choice, Field } from "../../shared/ui";
import { Form } from "../Form";

/** The settings of a continuous query other than its SQL. */
type Terms = Omit<ContinuousQuery, "sql">;

const KINDS = [
  ["windows", "Answer each window"],
  ["alarm", "Alarm"],
] as const;

export function ContinuousForm({
  busy,
  onSave,
}: {
  busy: boolean;
  onSave: (name: string, terms: Terms) => void;
}) {
  const [kind, setKind] = useState<"windows" | "alarm">("windows");
  const [window, setWindow] = useState("1m");
  const save = (text: (name: string) => string) =>
    onSave(
      text("name"),
      kind === "alarm"
        ? { alarm: true }
        : {
            window: text("window"),
            delay: text("delay") || undefined,
            precision: text("precision") || undefined,
            max_distance: text("distance") || undefined,
          },
    );
  return (
    <Form onSubmit={save}>
      <div>
        <Choice label="Kind" options={KINDS} value={kind} onChange={setKind} />
      </div>
      {kind === "alarm" ? (
        <p class="muted">
          Gateways test each reading against the condition above, and raise the alarm at once. It has one
          stream and a condition such as <code>WHERE flow &gt; 130 OR flow &lt; 10</code>.
        </p>
      ) : (
        <p class="muted">
          Central answers the query above for each window, which is a length of time or “auto”. A delay says
          how late an answer may be, and a precision how wide its intervals. The controller steers gateways to
          meet them, which may cost bytes.
        </p>
      )}
      <div class="row fields">
        <Field label="Name">
          <input name="name" required maxLength={64} size={12} />
        </Field>
        {kind === "windows" && (
          <>
            <Field label="Window">
              <input
                name="window"
                required
                size={8}
                value={window}
                onInput={(event) => setWindow(event.currentTarget.value)}
              />
            </Field>
            <Field label="Delay (optional)">
              <input name="delay" placeholder="such as 30s" size={8} />
            </Field>
            <Field label="Precision (optional)">
              <input name="precision" placeholder="such as 0.5" inputMode="decimal" size={8} />
            </Field>
            {window.trim().toLowerCase() === "auto" && (
              <Field label="Distance from the whole history">
                <input name="distance" inputMode="decimal" size={8} />
              </Field>
            )}
          </>
        )}
        <button class="primary" disabled={busy}>
          Save
        </button>
      </div>
    </Form>
  );
}
