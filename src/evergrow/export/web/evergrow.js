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

/** Pillow's resampling filters. `weight` takes a distance in pixels, and is 0 from `support` on. */
const FILTERS = {
  bilinear: { support: 1, weight: (x) => Math.max(0, 1 - x) },
  bicubic: { support: 2, weight: bicubicWeight },
};

function bicubicWeight(x) {
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  if (x < 2) return ((-0.5 * x + 2.5) * x - 4) * x + 2;
  return 0;
}

/** Load the model. `folder` is the URL of the exported folder, and defaults to the folder of this file. */
export async function load(folder = new URL(".", import.meta.url)) {
  const withSlash = String(folder).replace(/\/?$/, "/");
  const base = new URL(withSlash, location.href);
  const response = await fetch(new URL("model.json", base), { cache: "no-cache" });
  if (!response.ok) throw new Error(`${response.url} cannot be fetched: status ${response.status}.`);
  const { classes, preprocessing, version } = await response.json();
  const session = await ort.InferenceSession.create(new URL(`model.onnx?${version}`, base).href);
  let previousRun = Promise.resolve(); // a session can run only one image at a time

  async function predict(image, { topK = 1 } = {}) {
    const size = preprocessing.image_size;
    const values = preprocess(await decode(image), preprocessing);
    const pixels = new ort.Tensor("float32", values, [1, 3, size, size]);
    const run = previousRun.then(() => session.run({ pixels }));
    previousRun = run.catch(() => {});
    const { probabilities, novelty, unknown } = await run;
    const top = classes.map((label, index) => ({ label, confidence: probabilities.data[index] }));
    top.sort((first, second) => second.confidence - first.confidence);
    return { ...top[0], top: top.slice(0, topK), novelty: novelty.data[0], unknown: Boolean(unknown.data[0]) };
  }

  return { classes, predict };
}

/** Return the image's RGBA pixels. The browser turns it upright and converts it to sRGB. Transparency becomes white. */
async function decode(image) {
  const bitmap = await createImageBitmap(image);
  const { width, height } = bitmap;
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.fillStyle = "#fff";
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0);
  bitmap.close();
  return context.getImageData(0, 0, width, height);
}

/**
 * Resize, crop and normalise an image as the Python library does, and return it in the shape (3, size, size).
 *
 * A canvas would resize with another filter, which changes some predictions. Like Pillow, this resizes the rows first
 * and then the columns.
 */
function preprocess({ data, width, height }, preprocessing) {
  const { image_size: size, short_side: shortSide, resize, resample, mean, std } = preprocessing;
  const [horizontal, vertical] = [width, height].map((side) => {
    const resizedSide = resize === "squash" ? shortSide : Math.floor((shortSide * side) / Math.min(width, height));
    return kernels(side, resizedSide, size, FILTERS[resample]);
  });
  const resizedRows = new Uint8ClampedArray(3 * height * size);
  const output = new Float32Array(3 * size * size);
  for (let channel = 0; channel < 3; channel++) {
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < size; x++) {
        resizedRows[(channel * height + y) * size + x] = applyKernel(horizontal[x], data, 4 * y * width + channel, 4);
      }
    }
    for (let y = 0; y < size; y++) {
      for (let x = 0; x < size; x++) {
        const level = applyKernel(vertical[y], resizedRows, channel * height * size + x, size);
        output[(channel * size + y) * size + x] = (level / 255 - mean[channel]) / std[channel];
      }
    }
  }
  return output;
}

/**
 * Return a kernel for each output pixel along one axis. That axis is resized from `side` to `resizedSide` pixels, and
 * then cropped to the `size` pixels in the middle. A kernel has the index of its `first` source pixel, and `weights`.
 */
function kernels(side, resizedSide, size, { support, weight }) {
  const margin = (resizedSide - size) / 2;
  const cropStart = margin % 1 ? 2 * Math.round(margin / 2) : margin; // Python rounds a half to the even number
  const scale = side / resizedSide;
  const filterScale = Math.max(1, scale);
  return Array.from({ length: size }, (_, index) => {
    const centre = (cropStart + index + 0.5) * scale;
    const first = Math.max(0, Math.trunc(centre - support * filterScale + 0.5));
    const end = Math.min(side, Math.trunc(centre + support * filterScale + 0.5));
    const weights = [];
    for (let source = first; source < end; source++) {
      weights.push(weight(Math.abs((source + 0.5 - centre) / filterScale)));
    }
    const total = weights.reduce((sum, value) => sum + value);
    return { first, weights: weights.map((value) => value / total) };
  });
}

/** Return one output pixel. The source pixels are at `start`, `start + stride` and so on in `values`. */
function applyKernel({ first, weights }, values, start, stride) {
  let sum = 0;
  for (let index = 0; index < weights.length; index++) {
    sum += weights[index] * values[start + (first + index) * stride];
  }
  return Math.min(255, Math.max(0, Math.round(sum)));
}
