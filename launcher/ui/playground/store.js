// Keeps conversations in IndexedDB. Each turn is a record of its own, and a tab writes only what it
// has changed, so that no tab overwrites another's work with an older copy.

import { base } from "../api.js";

const NAME = `playground ${base.pathname}`; // One origin may have several launchers under it.
const otherTabs = new BroadcastChannel(NAME);
let opening;

export const onChangeElsewhere = (listener) => otherTabs.addEventListener("message", ({ data }) => listener(data));

const result = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

async function open() {
  const request = indexedDB.open(NAME, 1);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("conversations", { keyPath: "id" });
    request.result.createObjectStore("turns", { keyPath: ["conversation", "id"] });
  };
  const database = await result(request);
  database.onclose = database.onversionchange = () => {
    database.close();
    opening = null;
  };
  return database;
}

// Gives `work` the two stores, and returns its result once the transaction is complete.
async function transact(mode, work) {
  const database = await (opening ??= open()).catch((error) => {
    opening = null;
    throw error;
  });
  const transaction = database.transaction(["conversations", "turns"], mode);
  const ended = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error ?? new Error("The browser gave no reason."));
  });
  const stores = [transaction.objectStore("conversations"), transaction.objectStore("turns")];
  const [value] = await Promise.all([work(...stores), ended]);
  return value;
}

// An array sorts after every string, so this range has all of a conversation's turns.
const turnsOf = (id) => IDBKeyRange.bound([id], [id, []]);

export async function list() {
  const all = await transact("readonly", (conversations) => result(conversations.getAll()));
  return all.sort((a, b) => b.updated - a.updated);
}

export const read = (id) => transact("readonly", async (conversations, turns) => ({
  details: await result(conversations.get(id)),
  turns: await result(turns.getAll(turnsOf(id))),
}));

// `changes` has the details that changed, and each changed turn by its id, or null if it was deleted.
// All of `whole` is written instead if the browser does not have the conversation, or no longer.
export async function write(id, changes, whole) {
  await transact("readwrite", async (conversations, turns) => {
    const stored = await result(conversations.get(id));
    conversations.put({ ...(stored ?? whole.details), ...changes.details, id });
    for (const [key, turn] of stored ? changes.turns : whole.turns.map((it) => [it.id, it])) {
      if (turn) turns.put({ ...turn, conversation: id });
      else turns.delete([id, key]);
    }
  });
  otherTabs.postMessage({ id });
}

export async function remove(id) {
  await transact("readwrite", (conversations, turns) => {
    conversations.delete(id);
    turns.delete(turnsOf(id));
  });
  otherTabs.postMessage({ id, isRemoved: true });
}
