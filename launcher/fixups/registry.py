"""Every fixup, in the order in which they run, and which of them a model gets."""

from collections.abc import Collection

from launcher.fixups import numbers
from launcher.fixups.base import Fixup
from launcher.fixups.calls import (
    arguments,
    join_calls,
    one_per_turn,
    results,
    short_ids,
    text_into_reasoning,
    text_into_result,
)
from launcher.fixups.calls import as_text as calls_as_text
from launcher.fixups.calls import fields as call_fields
from launcher.fixups.controls import effort, max_completion_tokens, thinking
from launcher.fixups.parts import (
    billing_header,
    flatten_text,
    lone_surrogates,
    null_fields,
    unknown_parts,
    unsupported_media,
)
from launcher.fixups.reasoning import (
    channel_tags,
    field_names,
    into_text,
    recall,
    replay,
    think_tags,
)
from launcher.fixups.roles import (
    answer_before_user,
    developer_role,
    empty_turns,
    late_system,
    merge_system,
    merge_turns,
    opening_user,
    prefill,
    system_into_user,
    unknown_roles,
    user_after_results,
)
from launcher.fixups.schemas import (
    bounds,
    details,
    limits,
    patterns,
    property_names,
    references,
    shapes,
    types,
)
from launcher.fixups.tools import as_text as tools_as_text
from launcher.fixups.tools import choice, custom_tools, legacy_functions, tool_types
from launcher.fixups.tools import fields as tool_fields

RULE = "rule"  # on for every llama-server: the request's own shape says when it is needed
PROBED = "probed"  # on where the probe found that the template or build needs it
LEARNED = "learned"  # on once it has got a refused request through
ASKED = "asked"  # on only by the config

ORDER: tuple[tuple[Fixup, str], ...] = (
    # First make the request well formed, since all that follows relies on that.
    (legacy_functions.FIXUP, RULE),
    (custom_tools.FIXUP, RULE),
    (tool_types.FIXUP, RULE),
    (null_fields.FIXUP, RULE),
    (unknown_roles.FIXUP, PROBED),
    (developer_role.FIXUP, PROBED),
    (unknown_parts.FIXUP, RULE),
    (unsupported_media.FIXUP, RULE),
    (billing_header.FIXUP, RULE),
    (field_names.FIXUP, RULE),
    (join_calls.FIXUP, RULE),
    (call_fields.FIXUP, RULE),
    (arguments.FIXUP, RULE),
    (results.ORDER, RULE),
    (results.MISSING, RULE),
    # Reasoning is recalled by the client's own ids, so before any id changes.
    (recall.FIXUP, RULE),
    (lone_surrogates.FIXUP, RULE),
    (channel_tags.FIXUP, RULE),
    (replay.KEEP_LAST, ASKED),
    (replay.KEEP_NONE, ASKED),
    # Schemas: what the grammar needs, then what the template needs in order to show them.
    (limits.SIZE, RULE),
    (property_names.REF_PROPERTY, RULE),
    (references.DANGLING, RULE),
    (shapes.FIXUP, RULE),
    (patterns.FIXUP, RULE),
    (bounds.FIXUP, RULE),
    (references.INLINE, PROBED),
    (property_names.KEYWORD_PROPERTIES, PROBED),
    (choice.FIXUP, RULE),
    (limits.EXPANSION, RULE),
    (numbers.CONSTANTS, RULE),
    (tool_fields.FIXUP, PROBED),
    (types.ANY_TYPE, PROBED),
    (types.ONE_TYPE, PROBED),
    (numbers.IN_SCHEMAS, PROBED),
    (details.IN_EACH_PARAMETER, PROBED),
    (details.IN_THE_TOOL, PROBED),
    # Whatever turns one role into another.
    (results.ORPHANS, PROBED),
    (merge_system.FIXUP, PROBED),
    (late_system.FIXUP, PROBED),
    (into_text.FIXUP, PROBED),
    (tools_as_text.FIXUP, PROBED),
    (calls_as_text.FIXUP, PROBED),
    (calls_as_text.WHEN_NO_TOOLS, PROBED),
    (system_into_user.FIXUP, PROBED),
    # The roles are final now, so their order can be mended.
    (prefill.SINGLE, RULE),
    (opening_user.FIXUP, PROBED),
    (merge_turns.FIXUP, PROBED),
    (one_per_turn.FIXUP, PROBED),
    (user_after_results.FIXUP, LEARNED),
    (answer_before_user.FIXUP, PROBED),
    (prefill.AS_TURN, PROBED),
    (think_tags.FIXUP, RULE),
    # The turns are final now, so their insides can be.
    (text_into_result.ONCE_ANSWERED, PROBED),
    (text_into_reasoning.FIXUP, PROBED),
    (text_into_result.ALWAYS, PROBED),
    (results.NAMES, PROBED),
    (short_ids.FIXUP, PROBED),
    (empty_turns.FIXUP, PROBED),
    (flatten_text.FIXUP, PROBED),
    (numbers.IN_CALLS, PROBED),
    (numbers.IN_RESULTS, PROBED),
    (prefill.WITHOUT_THINKING, PROBED),
    (thinking.FIXUP, RULE),
    (effort.FIXUP, RULE),
    (max_completion_tokens.FIXUP, RULE),
)
NAMES = tuple(fixup.name for fixup, _ in ORDER)
RULES = frozenset(fixup.name for fixup, when in ORDER if when == RULE)
# A user turn makes templates drop the reasoning before it, so that has to become text.
AFTER_REFUSAL = frozenset({user_after_results.FIXUP.name, into_text.FIXUP.name})
RECALL = recall.FIXUP.name
TOOLS_AS_TEXT = tools_as_text.FIXUP.name
BY_REASONING_REPLAY = {"keep-last": replay.KEEP_LAST.name, "none": replay.KEEP_NONE.name}


def chain(names: Collection[str]) -> tuple[Fixup, ...]:
    return tuple(fixup for fixup, _ in ORDER if fixup.name in names)
