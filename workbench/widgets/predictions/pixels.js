// Small pictures, given as a colour for each pixel.

/** The red, green and blue of one of the theme's colours. */
export function channelsOf(colour, name) {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  pen.fillStyle = colour(name);
  pen.fillRect(0, 0, 1, 1);
  return [...pen.getImageData(0, 0, 1, 1).data.slice(0, 3)];
}

/** `paintPixel(index, put)` calls `put([red, green, blue], opacity)`. */
export function bitmap([rows, columns], paintPixel) {
  const image = new ImageData(columns, rows);
  const bytes = image.data;
  let at = 0;
  const put = (channels, opacity = 1) => {
    for (let i = 0; i < 3; i++) bytes[at + i] = channels[i];
    bytes[at + 3] = 255 * opacity;
  };
  for (let index = 0; index < rows * columns; index++, at += 4) paintPixel(index, put);
  const sheet = new OffscreenCanvas(columns, rows);
  sheet.getContext("2d").putImageData(image, 0, 0);
  return sheet;
}

/** Blue below zero and orange above, for values from -1 to 1. */
export function signedInk(colour) {
  const [below, above] = [channelsOf(colour, "accent"), channelsOf(colour, "warm")];
  return (value, strength = 1) => [value < 0 ? below : above, Math.min(Math.abs(value), 1) * strength];
}

/** A heat map's level, as in analysis/heat_maps.py, from -1 to 1. */
export const fraction = (level) => (level === -128 ? 0 : level / 126);
