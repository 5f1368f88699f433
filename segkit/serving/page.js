// The page of `segkit serve`. The server keeps nothing, so each request sends the file again.
// Names of classes and files enter the page only as text nodes.

const byId = (id) => document.getElementById(id);
const frame = byId("frame");
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const STEPS_ACROSS = 50;

let model; // what /model says
let shown = null; // the file on the stage, with the server's answer
let onlyClass = null; // the index of the class that the legend singles out
let pointed = { x: 0, y: 0 }; // in pixels of the file
let pending = null; // the request that is under way: its path, and the means to cancel it

// Requests

/** The server's JSON, or null if a later request has replaced this one. */
async function send(path, file, activity) {
  pending?.controller.abort();
  const controller = new AbortController();
  pending = { path, controller };
  showText("busy", activity);
  try {
    const response = await fetch(path, { method: "POST", body: file, signal: controller.signal });
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.error);
    return answer;
  } catch (error) {
    if (controller.signal.aborted) return null;
    throw error instanceof TypeError ? new Error("It could not be sent. Is `segkit serve` still running?") : error;
  } finally {
    if (!controller.signal.aborted) {
      pending = null;
      showText("busy", "");
    }
  }
}

function bytesOf(base64) {
  return Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
}

async function inflate(base64) {
  const stream = new Blob([bytesOf(base64)]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// The image and its classes

async function segment(file) {
  if (!file) return;
  showText("error", "");
  try {
    if (file.size > model.max_upload_bytes) {
      throw new Error(`It is over ${model.max_upload_bytes / 1e6} MB. Choose a smaller file, or give it to \`segkit predict\`.`);
    }
    const answer = await send("view", file, "Segmenting…");
    if (!answer) return;
    const [classes, confidence] = await Promise.all([answer.preview.classes, answer.preview.confidence].map(inflate));
    shown = { file, answer, classes, confidence };
    showResult();
  } catch (error) {
    showText("error", `${file.name}: ${error.message}`);
  }
}

function showResult() {
  const { file, answer } = shown;
  onlyClass = null;
  pointed = { x: answer.width >> 1, y: answer.height >> 1 };
  frame.style.setProperty("--aspect", answer.width / answer.height);
  byId("photo").src = `data:image/jpeg;base64,${answer.preview.picture}`;
  byId("readout").replaceChildren(element("span", "Point for the class. Click or tap for the attention.", "quiet"));
  byId("image-name").textContent = file.name;
  const notes = [`${answer.width} × ${answer.height} pixels`, answer.preview.caption, ...answer.notes];
  byId("notes").replaceChildren(...notes.map((note) => element("p", note)));
  offerMask();
  closeAttention();
  paintOverlay();
  listClasses();
  byId("invitation").hidden = byId("pointer").hidden = true;
  byId("result").hidden = byId("about").hidden = false;
}

function offerMask() {
  const link = byId("download");
  URL.revokeObjectURL(link.href);
  link.href = URL.createObjectURL(new Blob([bytesOf(shown.answer.mask)], { type: "image/png" }));
  link.download = `${shown.file.name.replace(/\.[^.]*$/, "")}_mask.png`;
}

function paintOverlay() {
  const { width, height } = shown.answer.preview;
  const palette = new Uint8Array(256 * 4); // nodata stays clear
  model.classes.forEach(({ color }, index) => {
    const isPainted = onlyClass === null ? index !== model.background : index === onlyClass;
    if (isPainted) palette.set([...color, 255], 4 * index);
  });
  const colors = new Uint32Array(palette.buffer);
  const picture = new ImageData(width, height);
  const pixels = new Uint32Array(picture.data.buffer);
  shown.classes.forEach((index, at) => (pixels[at] = colors[index]));
  const canvas = Object.assign(byId("overlay"), { width, height });
  canvas.getContext("2d").putImageData(picture, 0, 0);
}

/** All the model's classes at first, and then those in the image, largest first. */
function listClasses() {
  let rows = model.classes.map((row, index) => ({ ...row, ...shown?.answer.classes[index], index }));
  if (shown) rows = rows.filter((row) => row.pixels).sort((one, other) => other.pixels - one.pixels);
  byId("legend").replaceChildren(...rows.map(classRow));
}

function classRow({ name, color, share, index }) {
  const row = fromTemplate("class-row");
  const button = row.querySelector("button");
  row.querySelector(".swatch").style.background = rgb(color);
  row.querySelector(".name").textContent = name;
  button.disabled = !shown;
  if (!shown) return row;
  row.querySelector(".share").textContent = share < 0.001 ? "< 0.1%" : `${(100 * share).toFixed(1)}%`;
  button.title = "Show only this class";
  button.onclick = () => {
    onlyClass = onlyClass === index ? null : index;
    press("legend", onlyClass === null ? null : button);
    closeAttention();
    paintOverlay();
  };
  return row;
}

// Pointing

function pixelUnder(event) {
  const box = frame.getBoundingClientRect();
  const x = ((event.clientX - box.left) / box.width) * shown.answer.width;
  const y = ((event.clientY - box.top) / box.height) * shown.answer.height;
  return { x, y };
}

function pointAt({ x, y }) {
  const { width, height, preview } = shown.answer;
  const within = (value, length) => Math.min(Math.max(Math.floor(value), 0), length - 1);
  pointed = { x: within(x, width), y: within(y, height) };
  const column = Math.floor(((pointed.x + 0.5) * preview.width) / width);
  const row = Math.floor(((pointed.y + 0.5) * preview.height) / height);
  const at = row * preview.width + column;
  const found = model.classes[shown.classes[at]];
  const swatch = element("i", "", "swatch");
  swatch.style.background = found ? rgb(found.color) : "";
  byId("readout").replaceChildren(
    swatch,
    element("b", found ? found.name : "no data"),
    element("span", found ? `${Math.round((100 * shown.confidence[at]) / 255)}% sure` : ""),
    element("span", `at ${pointed.x}, ${pointed.y}`, "quiet"),
  );
}

function useKey(event) {
  if (event.key === "Enter") return attend();
  if (event.key === "Escape") return closeAttention();
  if (!(event.key in ARROWS)) return;
  event.preventDefault();
  const [across, down] = ARROWS[event.key];
  const step = Math.ceil(shown.answer.width / STEPS_ACROSS);
  pointAt({ x: pointed.x + across * step, y: pointed.y + down * step });
  markPointed(byId("pointer"));
}

function markPointed(marker) {
  place(marker, { left: pointed.x + 0.5, top: pointed.y + 0.5 });
}

/** `box` has some of left, top, width and height, in pixels of the file. */
function place(node, box) {
  for (const [side, pixels] of Object.entries(box)) {
    const length = side === "left" || side === "width" ? shown.answer.width : shown.answer.height;
    node.style[side] = `${(100 * pixels) / length}%`;
  }
  node.hidden = false;
}

// Attention

async function attend() {
  if (pending?.path === "view") return; // the image is about to be replaced
  const { x, y } = pointed;
  markPointed(byId("pin"));
  let maps = [];
  let note = "";
  try {
    const answer = await send(`attention?x=${x}&y=${y}`, shown.file, "Finding the attention…");
    if (!answer) return;
    maps = answer.maps.map((map) => (map.picture ? cellMap(map, answer.box) : channelMap(map)));
  } catch (error) {
    note = error.message;
  }
  byId("attention-title").textContent = `Attention at ${x}, ${y}`;
  byId("attention-note").textContent = note;
  byId("maps").replaceChildren(...maps);
  byId("attention").hidden = false;
  hideHeat();
  byId("maps").querySelector("button")?.click();
}

/** Weights over positions. They are laid over the image when this button is pressed. */
function cellMap({ name, picture, low, high, ramp }, box) {
  const button = labelledMap("cell-map", name, low.toPrecision(2), high.toPrecision(2));
  button.querySelector(".ramp").style.background = `linear-gradient(to right, ${ramp.map(rgb).join(", ")})`;
  button.onclick = () => {
    byId("heat").src = `data:image/png;base64,${picture}`;
    place(byId("heat"), box);
    frame.classList.add("attending");
    press("maps", button);
  };
  return button;
}

/** Weights over channels, as bars. */
function channelMap({ name, weights }) {
  const highest = Math.max(...weights);
  const chart = labelledMap("channel-map", name, `${weights.length} channels`, `up to ${highest.toPrecision(2)}`);
  const canvas = Object.assign(chart.querySelector("canvas"), { width: weights.length });
  const pen = canvas.getContext("2d");
  pen.fillStyle = getComputedStyle(frame).getPropertyValue("--accent");
  weights.forEach((weight, channel) => pen.fillRect(channel, canvas.height, 1, (-canvas.height * weight) / highest));
  return chart;
}

function labelledMap(template, name, low, high) {
  const map = fromTemplate(template);
  map.querySelector(".name").textContent = name;
  map.querySelector(".low").textContent = low;
  map.querySelector(".high").textContent = high;
  return map;
}

function hideHeat() {
  byId("heat").hidden = true;
  frame.classList.remove("attending");
}

function closeAttention() {
  hideHeat();
  byId("attention").hidden = byId("pin").hidden = true;
}

// Small parts of the page

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function fromTemplate(id) {
  return document.importNode(byId(id).content.firstElementChild, true);
}

function showText(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

function press(groupId, pressed) {
  for (const button of byId(groupId).querySelectorAll("button")) button.setAttribute("aria-pressed", button === pressed);
}

function rgb(color) {
  return `rgb(${color.join(" ")})`;
}

function applyOpacity() {
  frame.style.setProperty("--opacity", byId("opacity").value / 100);
}

// Start

model = await (await fetch("model")).json();
document.title = `${model.name} · segkit`;
byId("model-name").textContent = model.name;
byId("model-about").textContent = model.architecture;
listClasses();
applyOpacity();

byId("choose").onclick = byId("invitation").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  segment(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
};
document.onpaste = (event) => segment(event.clipboardData.files[0]);
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  segment(event.dataTransfer.files[0]);
};
byId("opacity").oninput = applyOpacity;
byId("close-attention").onclick = closeAttention;
frame.onkeydown = useKey;
frame.onpointermove = frame.onpointerdown = (event) => {
  byId("pointer").hidden = true;
  pointAt(pixelUnder(event));
};
frame.onclick = attend;
