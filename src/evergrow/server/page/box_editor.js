// Drawing, moving, resizing and deleting the boxes on one picture, with a mouse, a finger or the keyboard.
//
// Objects often touch, so a new box may start on the edge of an earlier one. A drag from there therefore draws, and only
// a drag from a box's middle moves it. Once a box has been clicked it is *held*: all of it moves, and its corners resize.

import { element } from "./dom.js";
import { boxElement, updateBoxElement } from "./frames.js";

/** A shorter drag is a click, and no box can be smaller. */
const MIN_PIXELS = 8;
const KEY_STEP = 0.01;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
/** The indices of the two edges that meet at each corner. */
const CORNERS = { nw: [0, 1], ne: [2, 1], sw: [0, 3], se: [2, 3] };

const clamp = (value, low = 0, high = 1) => Math.min(Math.max(value, low), high);

const areaOf = ([left, top, right, bottom]) => (right - left) * (bottom - top);

function boxBetween([x0, y0], [x1, y1]) {
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)].map((edge) => clamp(edge));
}

function moved([left, top, right, bottom], x, y) {
  const dx = clamp(x, -left, 1 - right);
  const dy = clamp(y, -top, 1 - bottom);
  return boxBetween([left + dx, top + dy], [right + dx, bottom + dy]);
}

export class BoxEditor {
  /**
   * `onChange` is called after each edit, with "drawn" if that made a new box. `onSelect` is called when another box is
   * selected. A new box gets the label `nextLabel`.
   */
  constructor(frame, { onChange, onSelect }) {
    this.frame = frame;
    this.onChange = onChange;
    this.onSelect = onSelect;
    this.items = []; // each has its `box`, its `label` or null, and its `element`
    this.selected = null;
    this.nextLabel = null;
    this.versions = [[]]; // the boxes after each edit, for undo and redo
    this.position = 0;
    this.lastNamed = null;
    frame.classList.add("editable");
    frame.addEventListener("pointerdown", (event) => this.startDrag(event));
    frame.addEventListener("keydown", (event) => this.onKey(event));
  }

  get boxes() {
    return this.items.map(({ box, label }) => ({ box, label }));
  }

  /** Start afresh with these boxes. A box may have a `caption`, which is shown until its label changes. */
  load(boxes) {
    this.versions = [boxes];
    this.position = 0;
    this.show(boxes);
  }

  /** Undo an edit with the `direction` -1, or redo one with 1. Return false if there is none. */
  step(direction) {
    if (!this.versions[this.position + direction]) return false;
    this.position += direction;
    this.show(this.versions[this.position]);
    this.select(null);
    this.onChange();
    return true;
  }

  /** All the letters that are typed for one box count as one edit. */
  edited(how = null) {
    const named = how === "named" ? this.selected : null;
    if (!named || named !== this.lastNamed) this.position += 1;
    this.versions = [...this.versions.slice(0, this.position), this.boxes];
    this.lastNamed = named;
    this.onChange(how);
  }

  show(boxes) {
    for (const item of this.items) item.element.remove();
    this.items = [];
    this.selected = null;
    for (const { box, label, caption } of boxes) this.insert(box, label, caption);
  }

  addInMiddle() {
    this.select(this.insert([0.35, 0.35, 0.65, 0.65], this.nextLabel));
    this.edited("drawn");
  }

  labelSelected(label) {
    this.selected.label = label;
    this.selected.caption = null;
    this.nextLabel = label;
    this.draw(this.selected);
    this.edited("named");
  }

  deleteSelected() {
    this.remove(this.selected);
    this.edited();
  }

  select(item, isHeld = true) {
    this.selected = item;
    for (const other of this.items) {
      other.element.ariaPressed = other === item;
      other.element.classList.toggle("held", other === item && isHeld);
    }
    item?.element.focus({ preventScroll: true });
    this.onSelect();
  }

  insert(box, label, caption = null) {
    const item = { box, label, caption, element: boxElement(box) };
    Object.assign(item.element, { role: "button", tabIndex: 0, ariaPressed: false });
    const corners = Object.keys(CORNERS).map((name) => element("span", { "data-corner": name }));
    item.element.append(element("span", { class: "middle" }), ...corners);
    item.element.addEventListener("focus", () => this.selected === item || this.select(item));
    this.items.push(item);
    this.frame.append(item.element);
    this.draw(item);
    return item;
  }

  remove(item) {
    item.element.remove();
    this.items = this.items.filter((other) => other !== item);
    this.select(null);
  }

  draw({ element: target, box, label, caption }) {
    updateBoxElement(target, box, label, caption ?? label ?? "Unnamed");
    // A small box lies above a large one, so that it can still be reached.
    target.style.setProperty("--layer", Math.round(1000 * (1 - areaOf(box))));
  }

  pointOf({ clientX, clientY }) {
    const { left, top, width, height } = this.frame.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height];
  }

  smallestAt([x, y]) {
    const around = this.items.filter(({ box }) => box[0] <= x && x <= box[2] && box[1] <= y && y <= box[3]);
    return around.sort((first, second) => areaOf(first.box) - areaOf(second.box))[0] ?? null;
  }

  isLargeEnough([left, top, right, bottom]) {
    const { width, height } = this.frame.getBoundingClientRect();
    return Math.min((right - left) * width, (bottom - top) * height) >= MIN_PIXELS;
  }

  /** Return a function that takes the pointer's position, and returns the box that the drag has led to. */
  dragRule(press, item) {
    const start = this.pointOf(press);
    if (!item) return (point) => boxBetween(start, point);
    const { box } = item;
    const corner = CORNERS[press.target.dataset.corner];
    if (!corner) return ([x, y]) => moved(box, x - start[0], y - start[1]);
    const opposite = corner.map((edge) => box[(edge + 2) % 4]);
    return ([x, y]) => boxBetween(opposite, [box[corner[0]] + x - start[0], box[corner[1]] + y - start[1]]);
  }

  startDrag(press) {
    if (!press.isPrimary || press.button !== 0 || !this.frame.matches(".loaded")) return;
    press.preventDefault();
    const pressed = this.items.find((item) => item.element.contains(press.target)) ?? null;
    const boxBefore = pressed?.box;
    const boxAt = this.dragRule(press, pressed);
    let dragged = null;
    this.select(pressed);

    const onMove = (event) => {
      const distance = Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY);
      if (event.pointerId !== press.pointerId || (!dragged && distance < MIN_PIXELS)) return;
      const box = boxAt(this.pointOf(event));
      dragged ??= pressed ?? this.insert(box, this.nextLabel);
      dragged.box = box;
      this.draw(dragged);
    };
    const onEnd = (event) => {
      if (event.pointerId !== press.pointerId) return;
      listening.abort();
      if (!dragged) {
        this.select(pressed ?? this.smallestAt(this.pointOf(press)));
      } else if (event.type === "pointerup" && this.isLargeEnough(dragged.box)) {
        this.select(dragged, Boolean(pressed));
        this.edited(pressed ? null : "drawn");
      } else if (pressed) {
        pressed.box = boxBefore;
        this.draw(pressed);
      } else {
        this.remove(dragged);
      }
    };
    const listening = new AbortController();
    const options = { signal: listening.signal };
    addEventListener("pointermove", onMove, options);
    addEventListener("pointerup", onEnd, options);
    addEventListener("pointercancel", onEnd, options);
  }

  /** With Shift, the arrow keys move the selected box. With Ctrl too, they move its lower right corner. */
  onKey(event) {
    if (!(this.selected && event.shiftKey && ARROWS[event.key])) return;
    event.preventDefault();
    const [dx, dy] = ARROWS[event.key].map((direction) => KEY_STEP * direction);
    const { box } = this.selected;
    const changed = event.ctrlKey ? boxBetween(box, [box[2] + dx, box[3] + dy]) : moved(box, dx, dy);
    if (!this.isLargeEnough(changed)) return;
    this.selected.box = changed;
    this.draw(this.selected);
    this.edited();
  }
}
