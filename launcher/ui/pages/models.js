// The Models page, and the two pages under it.

import { place } from "../address.js";
import connect from "./models/connect.js";
import list from "./models/list.js";
import oneModel from "./models/one-model.js";

const under = new Map(Object.entries({ connect, model: oneModel }));

export default (signal) => (under.get(place().id) ?? list)(signal);
