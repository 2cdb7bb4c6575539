// Draws a stage on three canvases that share one axis of time. Times are in nanoseconds.

const byId = (id) => document.getElementById(id);
const GUTTER = 168, RIGHT = 8, HEADING = 26, GAP = 6, TALLEST = 520, FONT = "12px system-ui, sans-serif";

function scaled(value, step, units, decimals) {
  let unit = 0;
  while (value >= step && unit + 1 < units.length) [value, unit] = [value / step, unit + 1];
  const digits = unit === 0 ? 0 : value < 9.995 ? 2 : value < 99.95 ? 1 : 0;
  return `${decimals ? +value.toFixed(decimals) : value.toFixed(digits)} ${units[unit]}`;
}
const time = (value, decimals) => scaled(value, 1000, ["ns", "µs", "ms", "s"], decimals);
const size = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

class Chart {
  /** `stage` is as `prepare` leaves it. */
  show(stage) {
    Object.assign(this, { stage, rows: [], hovered: null });
    const count = stage.views.reduce((sum, view) => sum + view.lanes.length, 0);
    const height = clamp(Math.floor((TALLEST - 80) / count), 7, 24);
    let y = 0;
    for (const view of stage.views) {
      this.rows.push({ view, y, height: HEADING });
      y += HEADING;
      view.lanes.forEach((lane, index) => {
        const opens = index === 0 || view.lanes[index - 1].rank !== lane.rank;
        if (opens && index > 0) y += GAP;
        this.rows.push((lane.row = { view, lane, y, height, opens }));
        y += height;
      });
      y += GAP;
    }
    byId("sheet").style.height = `${y}px`;
    this.height = Math.min(y, TALLEST);
    this.look(0, stage.end);
  }

  /** Shows `length` from `start` on, as far as the stage reaches. */
  look(start, length) {
    this.length = clamp(length, Math.min(100, this.stage.end), this.stage.end);
    this.start = clamp(start, 0, this.stage.end - this.length);
    byId("range").value = `${time(this.length)} of ${time(this.stage.end)} in view`;
    this.redraw();
  }

  zoom(factor, about = this.start + this.length / 2) {
    const length = clamp(this.length * factor, Math.min(100, this.stage.end), this.stage.end);
    this.look(about - ((about - this.start) * length) / this.length, length);
  }

  goTo(bar) {
    const length = Math.max(4 * (bar.end - bar.start), 100);
    byId("scroller").scrollTop = bar.lane.row.y - this.height / 2;
    this.hovered = bar;
    this.look((bar.start + bar.end - length) / 2, length);
  }

  get scale() { return Math.max(this.width - GUTTER - RIGHT, 1) / this.length; }
  x(moment) { return GUTTER + (moment - this.start) * this.scale; }
  moment(x) { return this.start + (x - GUTTER) / this.scale; }

  /** The bar under a point of the lanes: the nearest within 3 pixels, and of several the shortest. */
  barAt(x, y) {
    y += byId("scroller").scrollTop;
    const row = this.rows.find((row) => y >= row.y && y < row.y + row.height);
    const moment = this.moment(x);
    let best = null, least = 3 / this.scale;
    for (const bar of x >= GUTTER && row?.lane ? row.lane.bars : []) {
      const distance = Math.max(bar.start - moment, moment - bar.end, 0);
      const shorter = best && distance === least && bar.end - bar.start < best.end - best.start;
      if (distance < least || shorter) [best, least] = [bar, distance];
    }
    return best;
  }

  redraw() {
    this.pending ??= requestAnimationFrame(() => {
      this.pending = null;
      this.draw();
    });
  }

  draw() {
    this.width = byId("scroller").clientWidth;
    const probe = byId("chart");
    this.colours = Object.fromEntries(["card", "ink", "faint", "rule", "accent", "critical"].map((name) => {
      probe.style.color = `var(--${name})`;
      return [name, getComputedStyle(probe).color];
    }));
    const rough = 100 / this.scale, power = 10 ** Math.floor(Math.log10(rough));
    const step = Math.max(1, [1, 2, 5, 10].find((factor) => factor * power >= rough) * power);
    this.ticks = [];
    for (let tick = Math.ceil(this.start / step) * step; tick <= this.start + this.length; tick += step) {
      this.ticks.push(tick);
    }
    this.drawAxis();
    this.drawLanes();
    this.drawMemory();
  }

  /** A cleared canvas, with the grid of ticks from `top` down. */
  context(id, height, top = 0) {
    const canvas = byId(id), ratio = devicePixelRatio;
    Object.assign(canvas, { width: this.width * ratio, height: height * ratio });
    Object.assign(canvas.style, { width: `${this.width}px`, height: `${height}px` });
    const pen = canvas.getContext("2d");
    pen.scale(ratio, ratio);
    Object.assign(pen, { font: FONT, textBaseline: "middle", fillStyle: this.colours.rule });
    for (const tick of this.ticks) pen.fillRect(Math.round(this.x(tick)), top, 1, height);
    return pen;
  }

  clip(pen, height) {
    pen.beginPath();
    pen.rect(GUTTER, 0, this.width - GUTTER - RIGHT + 1, height);
    pen.clip();
  }

  drawAxis() {
    const pen = this.context("axis", 22, 18);
    Object.assign(pen, { fillStyle: this.colours.faint, textAlign: "center" });
    for (const tick of this.ticks) {
      const text = tick ? time(tick, 9) : "0";
      if (this.x(tick) + pen.measureText(text).width / 2 < this.width) pen.fillText(text, this.x(tick), 9);
    }
  }

  drawLanes() {
    const pen = this.context("lanes", this.height), top = byId("scroller").scrollTop;
    const rows = this.rows.filter((row) => row.y + row.height >= top && row.y <= top + this.height);
    for (const { view, lane, y, height, opens } of rows) {
      const middle = y - top + height / 2;
      Object.assign(pen, { font: `600 ${FONT}`, fillStyle: this.colours.ink, textAlign: "left" });
      if (!lane) pen.fillText(`${view.name} · ${time(view.end)}`, 0, middle);
      pen.font = FONT;
      if (opens) pen.fillText(lane.rank, 0, middle);
      Object.assign(pen, { fillStyle: this.colours.faint, textAlign: "right" });
      if (lane && height >= 12) pen.fillText(lane.name, GUTTER - 8, middle, GUTTER - 60);
    }
    this.clip(pen, this.height);
    pen.textAlign = "left";
    for (const row of rows) if (row.lane) this.drawLane(pen, row, row.y - top);
    if (this.hovered) this.drawHovered(pen, top);
  }

  drawLane(pen, { lane, height }, y) {
    const inset = height >= 12 ? 2 : 0.5, tall = height - 2 * inset, end = this.start + this.length;
    // Bars within a pixel that is already painted are skipped, so a frame's cost stays bounded.
    const painted = { lit: -1, dim: -1, critical: -1 };
    const marks = [];
    for (const bar of lane.bars) {
      if (bar.start > end) break;
      if (bar.end < this.start) continue;
      const left = Math.max(this.x(bar.start), GUTTER - 2), right = Math.min(this.x(bar.end), this.width);
      const width = Math.max(right - left, 1), layer = bar.lit ? "lit" : "dim";
      if (bar.critical && right > painted.critical) {
        marks.push([left, width]);
        painted.critical = left + width;
      }
      if (width === 1 && right <= painted[layer]) continue;
      painted[layer] = left + width;
      pen.globalAlpha = layer === "lit" ? 1 : 0.15;
      pen.fillStyle = bar.item.kind.colour;
      pen.fillRect(left, y + inset, width > 3 ? width - 1 : width, tall);
      if (bar.item.kind.class === "task" && width > 44 && tall >= 13 && layer === "lit") this.drawName(pen, bar.item.kind.name, left, y + height / 2, width);
    }
    Object.assign(pen, { globalAlpha: 1, fillStyle: this.colours.critical });
    const thick = height >= 12 ? 3 : 2;
    for (const [left, width] of marks) pen.fillRect(left, y + height - inset - thick + 1, width, thick);
  }

  drawName(pen, name, left, middle, width) {
    const fits = Math.floor((width - 10) / 6.6);
    pen.fillStyle = "#10151d";
    pen.fillText(name.length > fits ? `${name.slice(0, fits - 1)}…` : name, left + 5, middle, width - 8);
  }

  /** Outlines the hovered item in every view, and joins the two ends of a message. */
  drawHovered(pen, top) {
    const { item } = this.hovered, { items, views } = this.stage;
    Object.assign(pen, { strokeStyle: this.colours.ink, lineWidth: 1.5 });
    const middle = (bar) => bar.lane.row.y - top + bar.lane.row.height / 2;
    views.forEach((_, view) => {
      const ends = [item.bars[view], items[item.partner]?.bars[view]].filter(Boolean);
      for (const { start, end, lane: { row } } of ends) {
        const left = Math.max(this.x(start), 0), right = Math.min(this.x(end), this.width);
        if (right >= left) pen.strokeRect(left, row.y - top + 1, Math.max(right - left, 1), row.height - 2);
      }
      if (ends.length < 2) return;
      const [from, to] = item.kind.class === "send" ? ends : ends.reverse();
      pen.beginPath();
      pen.moveTo(this.x(from.start), middle(from));
      pen.lineTo(this.x(to.end), middle(to));
      pen.stroke();
    });
  }

  drawMemory() {
    const height = 112, top = 14, bottom = height - 8, pen = this.context("memory", height);
    const { views, allocated } = this.stage, y = (bytes) => bottom - ((bottom - top) * bytes) / (allocated || 1);
    const colours = views.length > 1 ? [this.colours.faint, this.colours.accent] : [this.colours.accent];
    pen.fillRect(0, 0, this.width, 1);
    Object.assign(pen, { font: `600 ${FONT}`, fillStyle: this.colours.ink });
    pen.fillText("Memory", 0, top);
    pen.font = FONT;
    views.forEach((view, index) => {
      pen.fillStyle = colours[index];
      pen.fillRect(0, top + 21 + 18 * index, 14, 2);
      pen.fillText(view.name.toLowerCase(), 20, top + 22 + 18 * index);
    });
    Object.assign(pen, { fillStyle: this.colours.faint, textAlign: "right" });
    pen.fillText(size(allocated), GUTTER - 8, top);
    pen.fillText("0", GUTTER - 8, bottom);
    this.clip(pen, height);
    pen.fillStyle = this.colours.rule;
    for (const level of [top, bottom]) pen.fillRect(GUTTER, level, this.width, 1);
    views.forEach((view, index) => {
      Object.assign(pen, { strokeStyle: colours[index], fillStyle: colours[index], lineWidth: 1.25 });
      for (const { steps } of view.memory) {
        const at = (moment) => clamp(this.x(moment), GUTTER - 4, this.width + 4);
        const path = new Path2D();
        // Within one pixel, only the highest level and the last are drawn.
        let column = at(0), level = steps[1], highest = level;
        path.moveTo(column, y(level));
        for (let step = 2; step <= steps.length; step += 2) {
          const x = at(step < steps.length ? steps[step] : view.end);
          if (x - column >= 1 || step === steps.length) {
            for (const [toX, bytes] of [[column, highest], [column, level], [x, level]]) path.lineTo(toX, y(bytes));
            [column, highest] = [x, 0];
          }
          level = steps[step + 1] ?? level;
          highest = Math.max(highest, level);
        }
        pen.globalAlpha = 1;
        pen.stroke(path);
        if (view.memory.length > 8) continue;
        path.lineTo(column, bottom);
        path.lineTo(at(0), bottom);
        pen.globalAlpha = 0.12 / view.memory.length;
        pen.fill(path);
      }
    });
  }
}
