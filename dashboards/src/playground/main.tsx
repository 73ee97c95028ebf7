/** The playground's entry point, which playground.html loads. */

import { render } from "preact";

import { ZoneProvider } from "../shared/zone";
import { App } from "./App";
import "./playground.css";

render(
  <ZoneProvider>
    <App />
  </ZoneProvider>,
  document.body,
);
