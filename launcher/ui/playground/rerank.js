// Orders documents by how well each answers a query.

import { call } from "../api.js";
import { h, labelled, table } from "../dom.js";
import { required, task } from "./task.js";

const query = h("textarea", { rows: 1 });
const lines = h("textarea", { rows: 6 });

export default task({
  title: "Rerank",
  capability: "reranker",
  verb: "Rank",
  fields: [labelled("Query", query), labelled("Documents, one on each line", lines)],
  async request(model, signal) {
    const body = {
      model,
      query: required(query, "Type a query first."),
      documents: required(lines, "Give at least one document.").split("\n").filter((line) => line.trim()),
    };
    return { response: await call("v1/rerank", { body, signal }), present: async (it) => present(body, await it.json()) };
  },
});

function present({ query, documents }, answer) {
  const results = [answer?.results, answer?.data, answer].find(Array.isArray);
  if (!results?.length) throw new Error("The server's answer has no ranking.");
  const ranked = results.map((it) => ({ index: it.index, score: Number(it.relevance_score ?? it.score) }));
  ranked.sort((a, b) => b.score - a.score);
  const rows = ranked.map(({ index, score }, at) => [at + 1, score.toPrecision(4), documents[index]]);
  return [h("p.plain", {}, query), table(["Rank", "Score", "Document"], rows)];
}
