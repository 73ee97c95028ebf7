/** The playground's entry point, which playground.html loads. */

import { render } from "preact";

import { App } from "./App";
import "./playground.css";

render(<App />, document.body);
