"""A plain completion goes on from what the model has said, and nothing is given twice."""

import pytest

from launcher.proxy import raw
from launcher.proxy.outgoing import Raw


@pytest.mark.parametrize(
    ("pieces", "reason", "expected"),
    [
        ([" three"], "stop", "One two three"),
        (["One", " two", " three"], "stop", "One two three"),
        (["One"], "length", "One two"),
        ([" One"], "stop", "One two One"),
    ],
)
async def test_a_model_may_go_on_or_start_over(pieces, reason, expected):
    async def chunks():
        for piece in pieces:
            yield {"choices": [{"text": piece}]}
        yield {"choices": [{"text": "", "finish_reason": reason}]}

    chat = raw.as_chat(chunks(), Raw({}, "", "One two", "One two"))
    assert "".join([it["choices"][0]["delta"]["content"] async for it in chat]) == expected
