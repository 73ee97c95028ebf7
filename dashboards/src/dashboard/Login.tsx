/** The form that asks for central's read or admin token. */

import { Card, Field, Notice } from "../shared/ui";
import { Form } from "./Form";

export function Login({ refused, onToken }: { refused: boolean; onToken: (token: string) => void }) {
  return (
    <div class="login">
      <Card title="Sign in">
        <Form onSubmit={(text) => onToken(text("token"))}>
          <Field label="Token">
            <input
              name="token"
              type="password"
              autocomplete="current-password"
              pattern="[ -~]+"
              title="A token has only ASCII characters"
              required
              autofocus
            />
          </Field>
          {refused && <Notice tone="bad">Central does not know that token.</Notice>}
          <button class="primary">Sign in</button>
          <p class="muted small">
            Use the read token to look, or the admin token to change things. Both are set under{" "}
            <code>[tokens]</code> in <code>central.toml</code>. The token is kept until this tab closes.
          </p>
        </Form>
      </Card>
    </div>
  );
}
