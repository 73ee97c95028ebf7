import { useState } from "preact/hooks";

import { request } from "../../shared/api";
import { Form } from "../Form";
import { useAction } from "../hooks";

interface BudgetFormProps {
  /** As in "the pool". */
  subject: string;
  path: string;
  current: string | undefined;
  onChange?: () => void;
}

export function BudgetForm({ subject, path, current = "", onChange }: BudgetFormProps) {
  // A draft is of one value. Once central has another, that is shown.
  const [draft, setDraft] = useState<{ of: string; text: string }>();
  if (draft && draft.of !== current) setDraft(undefined);
  const text = draft?.text ?? current;
  const action = useAction();
  const send = (budget: string | undefined) =>
    action.run(async () => {
      await request(path, budget === undefined ? { method: "DELETE" } : { method: "PUT", body: { budget } });
      onChange?.();
      return null;
    });
  return (
    <Form class="budget-form" onSubmit={() => send(text.trim())}>
      <div class="entry">
        <input
          aria-label={`Size of ${subject}`}
          placeholder="Not set"
          required
          autocomplete="off"
          autocapitalize="off"
          value={text}
          onInput={(event) => setDraft({ of: current, text: event.currentTarget.value })}
        />
        <button aria-label={`Set ${subject}`} disabled={action.busy || [current, ""].includes(text.trim())}>
          Set
        </button>
        <button
          type="button"
          class="quiet"
          aria-label={`Remove ${subject}`}
          disabled={action.busy || current === ""}
          onClick={() => confirm(`Remove ${subject}?`) && send(undefined)}
        >
          Remove
        </button>
      </div>
      {action.outcome}
    </Form>
  );
}
