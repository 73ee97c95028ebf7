/** Draws a chart's layers and shades (see model.ts) on uPlot's canvas. */

import type uPlot from "uplot";

import { type Layer, type Mark, type Shade, runs } from "./model";

type Canvas = CanvasRenderingContext2D;

interface Frame {
  canvas: Canvas;
  box: uPlot.BBox;
  /** The number of canvas pixels in one CSS pixel. */
  pixel: number;
  x: (time: number) => number;
  y: (value: number) => number;
}

export function paint(
  plot: uPlot,
  layers: readonly Layer[],
  shades: readonly Shade[],
  colour: (token: string) => string,
) {
  const { ctx: canvas, bbox: box } = plot;
  // Canvases drop shapes with infinite or huge coordinates.
  const clamp = (position: number) => Math.max(-1e6, Math.min(1e6, position));
  const frame: Frame = {
    canvas,
    box,
    pixel: devicePixelRatio,
    x: (time) => clamp(plot.valToPos(time, "x", true)),
    y: (value) => clamp(plot.valToPos(value, "y", true)),
  };
  const inColour = (token: string, draw: () => void) => {
    canvas.save();
    canvas.clip(rectangle(box.left, box.width, box));
    canvas.fillStyle = canvas.strokeStyle = colour(token);
    canvas.lineJoin = canvas.lineCap = "round";
    draw();
    canvas.restore();
  };
  for (const shade of shades) inColour(shade.colour, () => paintShade(frame, shade));
  for (const layer of layers) inColour(layer.colour, () => PAINTERS[layer.style](frame, layer.marks));
}

function rectangle(left: number, width: number, box: uPlot.BBox): Path2D {
  const path = new Path2D();
  path.rect(left, box.top, width, box.height);
  return path;
}

function paintShade({ canvas, box, pixel, x }: Frame, shade: Shade) {
  const left = Math.max(x(shade.from), box.left);
  const right = Math.min(x(shade.to), box.left + box.width);
  if (right < left) return;
  const area = rectangle(left, Math.max(right - left, pixel), box);
  canvas.clip(area);
  canvas.globalAlpha = 0.09;
  canvas.fill(area);
  if (shade.pattern === "plain") return;
  canvas.globalAlpha = shade.pattern === "dotted" ? 0.55 : 0.25;
  canvas.lineWidth = shade.pattern === "dotted" ? 1.6 * pixel : pixel;
  canvas.setLineDash(shade.pattern === "dotted" ? [0, 7 * pixel] : []);
  canvas.beginPath();
  const step = 10 * pixel;
  for (let start = Math.floor((left - box.height) / step) * step; start < right; start += step) {
    canvas.moveTo(start, box.top + box.height);
    canvas.lineTo(start + box.height, box.top);
    if (shade.pattern !== "crossed") continue;
    canvas.moveTo(start, box.top);
    canvas.lineTo(start + box.height, box.top + box.height);
  }
  canvas.stroke();
}

function fillAndStroke({ canvas, pixel }: Frame, band: Path2D, line: Path2D) {
  canvas.globalAlpha = 0.22;
  canvas.fill(band);
  canvas.globalAlpha = 1;
  canvas.lineWidth = 1.5 * pixel;
  canvas.stroke(line);
}

/** Adds a mark's box, which is at least three pixels wide so that a single reading shows. */
function addBox({ x, y, pixel }: Frame, mark: Mark, band: Path2D, line: Path2D, joined: boolean) {
  const pad = Math.max(0, 1.5 * pixel - (x(mark.to) - x(mark.from)) / 2);
  const left = x(mark.from) - pad;
  const right = x(mark.to) + pad;
  band.rect(left, y(mark.high), right - left, y(mark.low) - y(mark.high));
  if (joined) line.lineTo(x(mark.from), y(mark.value));
  else line.moveTo(left, y(mark.value));
  line.lineTo(joined ? x(mark.to) : right, y(mark.value));
}

function paintBoxes(frame: Frame, marks: readonly Mark[]) {
  const band = new Path2D();
  const line = new Path2D();
  for (const mark of marks) addBox(frame, mark, band, line, mark.joined);
  fillAndStroke(frame, band, line);
  paintLoneMarks(frame, marks);
}

/** Puts a dot on each mark that is too narrow to see and has no line to a neighbour. */
function paintLoneMarks({ canvas, x, y, pixel }: Frame, marks: readonly Mark[]) {
  const radius = 3 * pixel;
  canvas.beginPath();
  marks.forEach((mark, index) => {
    const [left, right] = [x(mark.from), x(mark.to)];
    const [before, after] = [marks[index - 1], marks[index + 1]];
    const touchesBefore = before && (mark.joined || left - x(before.to) < 2 * radius);
    const touchesAfter = after && (after.joined || x(after.from) - right < 2 * radius);
    if (touchesBefore || touchesAfter || right - left > 2 * radius) return;
    canvas.moveTo((left + right) / 2, y(mark.value));
    canvas.arc((left + right) / 2, y(mark.value), radius, 0, 2 * Math.PI);
  });
  canvas.fill();
}

function paintLine(frame: Frame, marks: readonly Mark[]) {
  const { x, y } = frame;
  const band = new Path2D();
  const line = new Path2D();
  for (const run of runs(marks)) {
    if (run.length === 1) {
      for (const mark of run) addBox(frame, mark, band, line, false);
      continue;
    }
    // The ribbon is stepped, because a slope between two marks would leave out part of each one's interval.
    const ribbon = new Path2D();
    const path = new Path2D();
    for (const mark of run) {
      ribbon.lineTo(x(mark.from), y(mark.high));
      ribbon.lineTo(x(mark.to), y(mark.high));
      path.lineTo(x((mark.from + mark.to) / 2), y(mark.value));
    }
    for (const mark of run.toReversed()) {
      ribbon.lineTo(x(mark.to), y(mark.low));
      ribbon.lineTo(x(mark.from), y(mark.low));
    }
    band.addPath(ribbon);
    line.addPath(path);
  }
  fillAndStroke(frame, band, line);
  paintLoneMarks(frame, marks);
}

function paintDots({ canvas, x, y, pixel }: Frame, marks: readonly Mark[]) {
  const size = (marks.length > 500 ? 1.5 : 3) * pixel;
  for (const mark of marks) canvas.fillRect(x(mark.from) - size / 2, y(mark.value) - size / 2, size, size);
}

const PAINTERS = { line: paintLine, boxes: paintBoxes, dots: paintDots };
