"""Decides how a reply is asked for, once the request has been repaired."""

from dataclasses import replace

from launcher.chat import streaming
from launcher.proxy.endpoints import Wanted
from launcher.proxy.outgoing import Outgoing


def plan_reply(outgoing: Outgoing) -> Outgoing:
    payload, llama = outgoing.prepared.payload, outgoing.llama
    generates = payload.endpoint.wanted is Wanted.ANSWER and payload.fields is not None
    # On some builds, raw reasoning differs between a stream and a whole reply.
    may_stream = llama and not llama.keeps_raw_reasoning and generates
    if may_stream and streaming.may_stream_instead(outgoing.path, outgoing.request):
        return replace(outgoing.changing("streaming", streaming.FIELDS), is_streamed_instead=True)
    return outgoing
