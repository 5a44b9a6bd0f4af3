// Presents many files as one tar archive, without reading them. The server then receives a single
// stream, whatever was dropped, and validates it like any other archive.

const BLOCK_BYTES = 512;
const encoder = new TextEncoder();

const createPadding = (size) => new Uint8Array((BLOCK_BYTES - (size % BLOCK_BYTES)) % BLOCK_BYTES);

function buildHeader(type, size) {
  const block = new Uint8Array(BLOCK_BYTES);
  const writeField = (text, offset) => block.set(encoder.encode(text), offset);
  writeField("file", 0);
  writeField("0000600", 100);
  writeField(size.toString(8).padStart(11, "0"), 124);
  writeField("        ", 148);
  writeField(type, 156);
  writeField("ustar\x0000", 257);
  const checksum = block.reduce((sum, byte) => sum + byte, 0);
  writeField(`${checksum.toString(8).padStart(6, "0")}\0`, 148);
  return block;
}

// A POSIX extended header stores a UTF-8 path of any length. The length field includes its own digits.
function buildPathRecord(path) {
  const text = ` path=${path}\n`;
  const bytes = encoder.encode(text).length;
  const length = bytes + String(bytes + String(bytes).length).length;
  return encoder.encode(length + text);
}

/** Return the tar archive of `entries` ({path, file}), as a list of byte arrays and files. */
export function buildTarParts(entries) {
  const parts = entries.flatMap(({ path, file }) => {
    const record = buildPathRecord(path);
    const extended = [buildHeader("x", record.length), record, createPadding(record.length)];
    return [...extended, buildHeader("0", file.size), file, createPadding(file.size)];
  });
  return [...parts, new Uint8Array(2 * BLOCK_BYTES)];
}

/** Return bytes `start` to `end` (exclusive) of the concatenated `parts`, as a Blob. */
export async function readRange(parts, start, end) {
  const slices = [];
  let position = 0;
  for (const part of parts) {
    const size = part.size ?? part.length;
    if (position + size > start && position < end) {
      slices.push(part.slice(Math.max(0, start - position), end - position));
    }
    position += size;
  }
  // Read now, so that a file that has vanished is not mistaken for a dropped connection.
  return new Blob([await new Blob(slices).arrayBuffer()]);
}
