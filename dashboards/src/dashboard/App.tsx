/** The dashboard's root: signs the user in if central needs a token, and shows the view that the URL names. */

import { useCallback, useEffect, useState } from "preact/hooks";

import { hasToken, json, setToken } from "../shared/api";
import type { Fleet, Session } from "../shared/apiTypes";
import { Badge, Empty, Notice, TopBar } from "../shared/ui";
import { Control } from "./control/Control";
import { Explore } from "./explore/Explore";
import { FleetView } from "./fleet/FleetView";
import { useLoad, useNow } from "./hooks";
import { useLive } from "./live";
import { type Place, href, usePlace } from "./location";
import { Login } from "./Login";
import { PublishedPage } from "./PublishedPage";
import { Query } from "./query/Query";

const VIEWS = [
  { id: "fleet", title: "Fleet", View: FleetView },
  { id: "explore", title: "Explore", View: Explore },
  { id: "query", title: "Query", View: Query },
  { id: "control", title: "Control", View: Control },
];

const parseFleet = (data: string) => JSON.parse(data) as Fleet;

export function App() {
  const place = usePlace();
  return place.view === "page" ? (
    <PublishedPage name={place.params.get("name") ?? ""} />
  ) : (
    <SignInGate {...place} />
  );
}

/** Asks central for the token's role, and shows either the sign-in form or the dashboard. */
function SignInGate(place: Place) {
  const [tokenChanges, setTokenChanges] = useState(0);
  const [failed, setFailed] = useState(false);
  const now = useNow(3000);
  const session = useLoad(
    `session ${tokenChanges}`,
    (signal) => json<Session>("session", { signal }),
    failed && now,
  );
  useEffect(() => setFailed(session.error !== undefined), [session.error]);
  const signIn = useCallback((token: string | null) => {
    setToken(token);
    setTokenChanges((before) => before + 1);
  }, []);
  const signOut = useCallback(() => signIn(null), [signIn]);

  // The role of an earlier token counts for nothing, so signing out does not wait for central.
  const role = (session.busy ? undefined : session.value?.role) ?? (tokenChanges > 0 ? "anyone" : undefined);
  if (role === "reader" || role === "admin")
    return <Shell {...place} admin={role === "admin"} signOut={signOut} />;
  return (
    <>
      <TopBar />
      <main>
        {session.error !== undefined && <Notice tone="bad">{session.error}</Notice>}
        {role === "anyone" && (
          <Login refused={hasToken() && !session.busy && session.error === undefined} onToken={signIn} />
        )}
      </main>
    </>
  );
}

function Shell({ view, params, admin, signOut }: Place & { admin: boolean; signOut: () => void }) {
  const { value: fleet, trouble } = useLive("live", parseFleet, signOut);
  const shown = VIEWS.find(({ id }) => id === (view || "fleet"));
  useEffect(() => {
    document.title = `${shown?.title ?? "Not found"} · Weir`;
  }, [shown]);
  const links = VIEWS.map(({ id, title }) => (
    <a key={id} href={href(id)} aria-current={id === shown?.id ? "page" : undefined}>
      {title}
    </a>
  ));
  return (
    <>
      <TopBar links={[...links, <a href="playground">Playground</a>]}>
        {!admin && <Badge>Read only</Badge>}
        {trouble !== undefined ? (
          <Badge tone="bad">Disconnected</Badge>
        ) : (
          fleet && <Badge tone="good">Live</Badge>
        )}
        {hasToken() && (
          <button class="quiet" onClick={signOut}>
            Sign out
          </button>
        )}
      </TopBar>
      <main>
        {trouble !== undefined && (
          <Notice tone="bad">
            {trouble} {fleet && "What you see may be out of date. "}Trying again…
          </Notice>
        )}
        {!shown ? (
          <Empty title="There is no such view">Choose one above.</Empty>
        ) : fleet ? (
          <shown.View fleet={fleet} params={params} admin={admin} />
        ) : (
          trouble === undefined && <Empty title="Loading…" />
        )}
      </main>
    </>
  );
}
