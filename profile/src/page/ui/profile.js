// Unpacks the profile that `encode.rs` has put into the page.

import { gather, sortByKey } from './slots.js';
import { CallTree } from './tree.js';

/** What a thread was doing. A sample's `kind` is its event times `STATES`, plus one of these. */
export const RUNNING = 0, PREEMPTED = 1, SLEEPING = 2, STATES = 3;

/**
 * @typedef {object} Func
 * @property {string} name
 * @property {string} [title] For a function of a script, its file and its name.
 * @property {string} library
 * @property {'program' | 'library' | 'managed' | 'kernel' | 'unnamed' | 'label' | 'thread'} kind
 * @property {boolean} isOwn Whether it is the program's, and not the system's or a standard library's.
 *
 * @typedef {object} Measure What can be added up: an event, with the time off the CPU if it is a clock.
 * @property {string} name
 * @property {string} unit
 * @property {string} noun
 * @property {[number, string][]} steps The multiples of the unit, smallest first.
 * @property {boolean} showsSamples
 * @property {number[]} events The events that it counts, the base's among them.
 * @property {boolean} isComparable Whether the base's amounts are in the same unit.
 *
 * @typedef {{start: number, end: number, name: string}} Marker
 *
 * @typedef {object} Thread Its samples are those from `first` up to `end`, in order of time.
 * @property {string} name
 * @property {number} tid
 * @property {string} process
 * @property {number} pid
 * @property {boolean} isBase
 * @property {number} first
 * @property {number} end
 * @property {Marker[]} markers
 *
 * @typedef {object} SourceFile
 * @property {string} path
 * @property {Record<number, string>} text The lines that the page holds, by number.
 * @property {string} note
 *
 * @typedef {object} Code The machine code of one symbol.
 * @property {string} name
 * @property {[address: string, text: string, file: number, line: number][]} instructions
 * @property {string} note
 *
 * @typedef {object} Head
 * @property {string} title
 * @property {string | null} base The name of the profile that this one is compared with.
 * @property {boolean} isNormalized
 * @property {boolean} isTimed
 * @property {boolean} hasSource
 * @property {number} start Nanoseconds from the start of the recording, as all times are.
 * @property {number} end
 * @property {[string, string][]} facts
 * @property {string[]} notes
 * @property {number} events
 * @property {Measure[]} measures
 * @property {Func[]} functions
 * @property {Thread[]} threads
 * @property {SourceFile[]} files The first stands for no file.
 * @property {Code[]} code The first stands for no code.
 * @property {{locations: number, nodes: number, samples: number}} counts
 *
 * @typedef {Awaited<ReturnType<typeof unpack>>} Profile
 */

/** Reads columns of unsigned LEB128 numbers. */
class Columns {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  /** @template {Int32Array | Float64Array} T @param {T} column */
  read(column) {
    const { bytes } = this;
    let { at } = this;
    for (let index = 0; index < column.length; index++) {
      let byte = bytes[at++], value = byte & 127;
      for (let scale = 128; byte > 127; scale *= 128) {
        byte = bytes[at++];
        value += (byte & 127) * scale;
      }
      column[index] = value;
    }
    this.at = at;
    return column;
  }
}

/** @param {string} base64 @returns {Uint8Array<ArrayBuffer>} */
function fromBase64(base64) {
  // Only browsers from 2025 on have it, and it is far quicker.
  const builtIn = Reflect.get(Uint8Array, 'fromBase64');
  if (builtIn) return builtIn(base64);
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

/** @param {string} base64 */
async function inflate(base64) {
  const stream = new Blob([fromBase64(base64)]).stream().pipeThrough(new DecompressionStream('deflate'));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/**
 * A second copy of the samples, in which those of one stack are together. Adding them up in the
 * order of time would miss the CPU's cache at every one, and take ten times as long.
 * @param {Record<'kind' | 'stack', Int32Array> & Record<'time' | 'weight' | 'count', Float64Array>} samples
 * @param {Int32Array} threadOf @param {number} stackCount
 */
function sortByStack({ kind, stack, time, weight, count }, threadOf, stackCount) {
  const { order, first } = sortByKey(stack, stackCount), stacks = new Int32Array(stackCount);
  let sampled = 0;
  for (let at = 0; at < stackCount; at++) if (first[at] < first[at + 1]) stacks[sampled++] = at;
  const sorted = (/** @type {Float64Array} */ column) => {
    const found = new Float64Array(order.length);
    for (let at = 0; at < order.length; at++) found[at] = column[order[at]];
    return found;
  };
  return {
    /** Those that have samples. */
    stacks: stacks.subarray(0, sampled),
    first,
    thread: gather(threadOf, order),
    kind: gather(kind, order),
    time: sorted(time),
    weight: sorted(weight),
    count: sorted(count),
  };
}

/** @param {string} base64 */
export async function unpack(base64) {
  const bytes = await inflate(base64), newline = bytes.indexOf(10);
  /** @type {Head} */
  const head = JSON.parse(new TextDecoder().decode(bytes.subarray(0, newline)));
  const { counts } = head, columns = new Columns(bytes.subarray(newline + 1));
  const indexes = (/** @type {number} */ count) => columns.read(new Int32Array(count));
  const amounts = (/** @type {number} */ count) => columns.read(new Float64Array(count));

  const locations = {
    func: indexes(counts.locations),
    file: indexes(counts.locations),
    line: amounts(counts.locations),
    code: indexes(counts.locations),
    instruction: indexes(counts.locations),
  };
  const climbs = indexes(counts.nodes), locationOf = indexes(counts.nodes);
  const stacks = CallTree.fromClimbs(climbs, gather(locations.func, locationOf));
  const samples = {
    kind: indexes(counts.samples),
    time: amounts(counts.samples),
    stack: indexes(counts.samples),
    weight: amounts(counts.samples),
    count: amounts(counts.samples),
    state: new Uint8Array(counts.samples),
  };
  const hasKind = new Uint8Array(head.events * STATES), threadOf = new Int32Array(counts.samples);
  for (const [index, { first, end }] of head.threads.entries()) {
    threadOf.fill(index, first, end);
    for (let at = first, time = head.start; at < end; at++) {
      samples.time[at] = time += samples.time[at];
      samples.state[at] = samples.kind[at] % STATES;
      hasKind[samples.kind[at]] = 1;
    }
  }
  return { ...head, locations, stacks, locationOf, samples, hasKind, byStack: sortByStack(samples, threadOf, counts.nodes) };
}
