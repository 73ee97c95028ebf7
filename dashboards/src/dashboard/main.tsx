/** The dashboard's entry point, which index.html loads. */

import { render } from "preact";

import { ZoneProvider } from "../shared/zone";
import { App } from "./App";
import "./dashboard.css";

render(
  <ZoneProvider>
    <App />
  </ZoneProvider>,
  document.body,
);
