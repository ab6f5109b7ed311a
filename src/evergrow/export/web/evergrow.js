// An evergrow model in the browser.
//
//   import { load } from "./evergrow.js";
//   const model = await load();
//   const { label, confidence, unknown } = await model.predict(image);
//
// `image` is a File, a Blob, an <img>, a <video>, a <canvas> or an ImageData. No picture leaves the browser.

import * as ort from "./onnxruntime/ort.wasm.min.js";

ort.env.wasm.proxy = true; // the model runs in a worker, so the page stays responsive
ort.env.wasm.wasmPaths = {
  mjs: new URL("onnxruntime/ort-wasm-simd-threaded.js", import.meta.url).href,
  wasm: new URL("onnxruntime/ort-wasm-simd-threaded.wasm", import.meta.url).href,
};

const FILTERS = {
  bilinear: { support: 1, weight: (x) => Math.max(0, 1 - x) },
  bicubic: { support: 2, weight: (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0) },
};

/** `folder` is the address of the exported folder. By default it is the one that holds this file. */
export async function load(folder = new URL(".", import.meta.url)) {
  const base = new URL(String(folder).replace(/\/?$/, "/"), location.href);
  const response = await fetch(new URL("model.json", base), { cache: "no-cache" });
  if (!response.ok) throw new Error(`${response.url} cannot be fetched: status ${response.status}.`);
  const { classes, preprocessing, version } = await response.json();
  const session = await ort.InferenceSession.create(new URL(`model.onnx?${version}`, base).href);
  let last = Promise.resolve(); // a session runs one picture at a time

  async function predict(image, { topK = 1 } = {}) {
    const size = preprocessing.image_size;
    const pixels = new ort.Tensor("float32", prepared(await pixelsOf(image), preprocessing), [1, 3, size, size]);
    const running = last.then(() => session.run({ pixels }));
    last = running.catch(() => {});
    const { probabilities, novelty, unknown } = await running;
    const top = classes.map((label, index) => ({ label, confidence: probabilities.data[index] }));
    top.sort((one, other) => other.confidence - one.confidence);
    return { ...top[0], top: top.slice(0, topK), novelty: novelty.data[0], unknown: Boolean(unknown.data[0]) };
  }

  return { classes, predict };
}

/** The browser sets the picture upright, and converts its colours to sRGB. What is transparent becomes white. */
async function pixelsOf(image) {
  const bitmap = await createImageBitmap(image);
  const { width, height } = bitmap;
  const context = Object.assign(new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true }), { fillStyle: "#fff" });
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0);
  bitmap.close();
  return context.getImageData(0, 0, width, height);
}

/** Scales as the Python library does. A canvas would scale by another filter, which changes some answers. */
function prepared({ data, width, height }, { image_size: size, short_side: shortSide, resize, resample, mean, std }) {
  const [across, down] = [width, height].map((side) => {
    const scaled = resize === "squash" ? shortSide : Math.floor((shortSide * side) / Math.min(width, height));
    return weights(side, scaled, size, FILTERS[resample]);
  });
  const narrow = new Uint8ClampedArray(3 * height * size);
  const output = new Float32Array(3 * size * size);
  for (let channel = 0; channel < 3; channel++) {
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < size; x++) narrow[(channel * height + y) * size + x] = blend(data, 4 * y * width + channel, 4, across[x]);
    }
    for (let y = 0; y < size; y++) {
      for (let x = 0; x < size; x++) {
        const level = blend(narrow, channel * height * size + x, size, down[y]);
        output[(channel * size + y) * size + x] = (level / 255 - mean[channel]) / std[channel];
      }
    }
  }
  return output;
}

/** Gives, for each of the `size` pixels in the middle of a side that is scaled, the first source pixel and the weights. */
function weights(side, scaled, size, { support, weight }) {
  const half = (scaled - size) / 2;
  const start = half % 1 ? 2 * Math.round(half / 2) : half; // Python rounds a half to the even number
  const step = side / scaled;
  const width = Math.max(1, step);
  return Array.from({ length: size }, (_, index) => {
    const centre = (start + index + 0.5) * step;
    const first = Math.max(0, Math.trunc(centre - support * width + 0.5));
    const end = Math.min(side, Math.trunc(centre + support * width + 0.5));
    const shares = Array.from({ length: end - first }, (_, offset) => weight(Math.abs((first + offset + 0.5 - centre) / width)));
    const total = shares.reduce((sum, share) => sum + share);
    return { first, shares: shares.map((share) => share / total) };
  });
}

function blend(values, origin, stride, { first, shares }) {
  let sum = 0;
  for (let index = 0; index < shares.length; index++) sum += shares[index] * values[origin + (first + index) * stride];
  return Math.min(255, Math.max(0, Math.round(sum)));
}
