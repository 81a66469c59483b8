"""These fixups change who speaks, and in what order.

A last turn by the assistant is a prefill: the start of an answer, for the model to continue.
"""

import itertools

from launcher.chat import content, turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import ModelTraits

_STANDARD_ROLES = ("system", "developer", "user", "assistant", "tool")
_SYNONYMS = {"human": "user", "model": "assistant", "ai": "assistant", "bot": "assistant"}
_BEGIN = "Begin."
_CONTINUE = "Continue."
_NOTED = "Noted."
_EMPTY = "(empty)"


def unknown_roles(request: Request, traits: ModelTraits) -> Request:
    """Gives the user any turn whose role the template does not know, labelled with that role."""

    def recast(message: Message) -> Message:
        role = turns.role(message)
        if role in _STANDARD_ROLES:
            return message
        if (standard := _SYNONYMS.get(role.lower(), role.lower())) in _STANDARD_ROLES:
            return message | {"role": standard}
        if traits.quotes(role):
            return message
        said = content.labelled(role, content.of(message))
        return content.replace(message, said) | {"role": "user"}

    return turns.map_messages(request, recast)


def developer_role(request: Request, traits: ModelTraits) -> Request:
    """Renames OpenAI's `developer` role to `system`, since many templates refuse or skip it."""
    return turns.map_role(request, "developer", lambda message: message | {"role": "system"})


def speaker_names(request: Request, traits: ModelTraits) -> Request:
    """Opens a turn with its speaker's `name`, which most templates ignore.

    A model copies the form of its earlier answers. So an answer is labelled only when it has text
    and its speaker has changed, and a prefill never is.
    """
    messages = list(request["messages"])
    answerer = None
    for at, message in enumerate(messages[: turns.prefill_start(messages)]):
        name, role, said = message.get("name"), turns.role(message), content.of(message)
        if not (name and isinstance(name, str)) or role in ("tool", name):
            continue
        messages[at] = turns.without(message, "name")
        if role == "assistant":
            if name == answerer or content.is_empty(said):
                continue
            answerer = name
        messages[at] = content.replace(messages[at], content.labelled(name, said))
    return turns.with_messages(request, messages)


def merge_system(request: Request, traits: ModelTraits) -> Request:
    """Merges the opening system turns, since many templates refuse or drop the second."""
    messages = request["messages"]
    count = turns.leading_instructions(messages)
    merged = turns.merge_all(messages[:count])
    return turns.with_messages(request, merged + messages[count:])


def late_system(request: Request, traits: ModelTraits) -> Request:
    """Folds a later system turn into its neighbour, since templates refuse, drop or hoist it.

    Moving it to the top would change the whole prompt. After a tool result it joins that result: a
    new user turn would end the tool loop, and templates then drop the loop's reasoning.
    """
    count = turns.leading_instructions(request["messages"])
    folded: list[Message] = request["messages"][:count]
    awaits_user = False  # The last turn was made here, and the next user turn should join it.
    for are_late, run in itertools.groupby(request["messages"][count:], turns.is_instruction):
        first, *rest = run
        if not are_late:
            if awaits_user and turns.role(first) == "user":
                first = content.prepend(content.of(folded[-1]), folded.pop() | first)
            folded += (first, *rest)
            awaits_user = False
        elif (previous := turns.role(folded[-1])) in ("user", "tool"):
            label = "system" if previous == "tool" else ""
            folded[-1] = turns.absorb(folded[-1], [first, *rest], label)
        else:
            folded.append(turns.absorb(first | {"role": "user"}, rest))
            awaits_user = True
    return turns.with_messages(request, folded)


def system_into_user(request: Request, traits: ModelTraits) -> Request:
    """Moves the system prompt into the first user turn, for templates that refuse or drop it."""
    messages = request["messages"]
    count = turns.leading_instructions(messages)
    if not count:
        return request
    joined = count + any(turns.role(message) == "user" for message in messages[count : count + 1])
    opening = [message | {"role": "user"} for message in messages[:joined]]
    merged = turns.merge_all(opening)
    return turns.with_messages(request, merged + messages[joined:])


def opening_user(request: Request, traits: ModelTraits) -> Request:
    """Inserts a short user turn, for templates that need the user to speak first."""
    messages = request["messages"]
    at = turns.leading_instructions(messages)
    if at < len(messages) and _is_question(messages[at]):
        return request
    opening = {"role": "user", "content": _BEGIN}
    return turns.with_messages(request, [*messages[:at], opening, *messages[at:]])


def _is_question(message: Message) -> bool:
    """Some templates do not count a user turn that is only a tool's result, written as text."""
    said = content.text(content.of(message)).strip()
    is_result = said.startswith("<tool_response>") and said.endswith("</tool_response>")
    return turns.role(message) == "user" and not is_result


def merge_turns(request: Request, traits: ModelTraits) -> Request:
    """Merges consecutive user turns, or assistant turns, which some templates refuse."""
    return turns.with_messages(request, turns.merge_runs(request["messages"], _same_speaker))


def _same_speaker(first: Message, second: Message) -> bool:
    # Tool results stay apart: each answers its own call.
    return turns.role(first) == turns.role(second) and turns.role(first) in ("user", "assistant")


def user_after_results(request: Request, traits: ModelTraits) -> Request:
    """Adds a short user turn after each batch of tool results.

    With some templates, llama-server cannot set up its reply parser after a result. Rendering does
    not show this, so it is learned from a refused request.
    """
    messages: list[Message] = []
    for message, following in itertools.pairwise([*request["messages"], {"role": "assistant"}]):
        messages.append(message)
        ends_batch = (turns.role(message), turns.role(following)) == ("tool", "assistant")
        if ends_batch and content.of(following) != _NOTED:
            messages.append({"role": "user", "content": _CONTINUE})
    return turns.with_messages(request, messages)


def answer_before_user(request: Request, traits: ModelTraits) -> Request:
    """Puts a short answer between a tool result and a user turn, a pair that templates refuse."""
    messages: list[Message] = request["messages"][:1]
    for previous, message in itertools.pairwise(request["messages"]):
        if (turns.role(previous), turns.role(message)) == ("tool", "user"):
            messages.append({"role": "assistant", "content": _NOTED})
        messages.append(message)
    return turns.with_messages(request, messages)


def empty_turns(request: Request, traits: ModelTraits) -> Request:
    """Fills an empty turn, which some templates refuse. Removing it would change the prompt."""
    *earlier, last = request["messages"]
    is_prefill = turns.role(last) == "assistant"
    return turns.with_messages(
        request, [*map(_fill_if_empty, earlier), last if is_prefill else _fill_if_empty(last)]
    )


def _fill_if_empty(message: Message) -> Message:
    if turns.is_instruction(message) or turns.calls(message):
        return message
    return content.replace(message, _EMPTY) if content.is_empty(content.of(message)) else message


def single_prefill(request: Request, traits: ModelTraits) -> Request:
    """Repairs a double, empty or lone prefill, each of which some builds refuse."""
    messages = request["messages"]
    if messages and not turns.is_prefill(messages[-1]):
        return request
    start = turns.prefill_start(messages)
    merged = turns.merge_all(messages[start:])
    kept = [it for it in merged if turns.reasoning(it) or not content.is_empty(content.of(it))]
    before = messages[:start] or [{"role": "user", "content": _BEGIN}]
    return turns.with_messages(request, before + kept)


def prefill_without_thinking(request: Request, traits: ModelTraits) -> Request:
    """Turns thinking off for a prefill, since some builds refuse the two together."""
    if not turns.is_prefill(request["messages"][-1]):
        return request
    return turns.with_template_settings(request, {"enable_thinking": False})


def prefill_as_turn(request: Request, traits: ModelTraits) -> Request:
    """Asks the model to continue from its last turn, where a prefill is not possible."""
    if not turns.is_prefill(request["messages"][-1]):
        return request
    asking = {"role": "user", "content": _CONTINUE}
    return turns.with_messages(request, [*request["messages"], asking])
