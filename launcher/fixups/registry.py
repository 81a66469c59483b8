"""Lists every request fixup, in the order in which they run, and says which a model gets."""

from collections.abc import Collection
from dataclasses import replace

from launcher.fixups import (
    calls,
    controls,
    fast_paths,
    formats,
    markers,
    numbers,
    parts,
    reasoning,
    roles,
    tools,
)
from launcher.fixups.base import Fixup, Phase
from launcher.fixups.schemas import (
    grammar,
    limits,
    names,
    open_objects,
    references,
    roots,
    templates,
)

RULE = "rule"  # It is on for every llama-server, since the request shows when it is needed.
PROBED = "probed"  # It is on where the probe found that the template or build needs it.
LEARNED = "learned"  # It is on once it has got a refused request through.
ASKED = "asked"  # Only the config turns it on.

# These make the request well formed, which all later phases rely on.
_WELL_FORMED = (
    Fixup("legacy-functions", tools.legacy_functions, RULE, tools.undo_legacy_functions),
    Fixup("custom-tools", tools.custom_tools, RULE, tools.undo_custom_tools),
    Fixup("tool-types", tools.tool_types, RULE, loses_text=True),
    Fixup("null-fields", parts.null_fields, RULE),
    Fixup("unknown-roles", roles.unknown_roles, PROBED),
    Fixup("developer-role", roles.developer_role, PROBED),
    Fixup("unknown-parts", parts.unknown_parts, RULE),
    Fixup("unsupported-media", parts.unsupported_media, RULE, loses_text=True),
    Fixup("billing-header", parts.billing_header, RULE, loses_text=True),
    Fixup("reasoning-field", reasoning.reasoning_field, RULE),
    Fixup("join-calls", calls.join_calls, RULE),
    Fixup("call-fields", calls.call_fields, RULE),
    Fixup("call-arguments", calls.call_arguments, RULE),
    Fixup("result-order", calls.result_order, RULE),
    Fixup("missing-results", calls.missing_results, RULE),
)
# Reasoning is recalled by the client's own ids, so this comes before any id changes.
_HISTORY = (
    Fixup("think-in-history", reasoning.think_in_history, RULE),
    Fixup("recall-reasoning", reasoning.recall_reasoning, RULE),
    Fixup("lone-surrogates", parts.lone_surrogates, RULE),
    Fixup("channel-tags", reasoning.channel_tags, RULE),
    Fixup(
        "keep-last-reasoning",
        reasoning.keep_last_reasoning,
        ASKED,
        loses_text=True,
        prefix_stable=False,
    ),
    Fixup("drop-reasoning", reasoning.drop_reasoning, ASKED, loses_text=True),
)
# The model is shown the answer's schema before any fixup simplifies it.
_FORMAT = (
    Fixup("format-fields", formats.format_fields, RULE),
    Fixup("format-in-prompt", formats.format_in_prompt, RULE),
)
# What the grammar needs comes first, and then what the template needs in order to show a schema.
_SCHEMAS = (
    Fixup("schema-size", limits.schema_size, RULE),
    Fixup("ref-property", names.REF.apply, RULE, names.REF.undo),
    Fixup("schema-dangling-refs", references.schema_dangling_refs, RULE),
    Fixup("schema-shapes", grammar.schema_shapes, RULE),
    Fixup("schema-roots", roots.schema_roots, RULE),
    Fixup("schema-open-objects", open_objects.schema_open_objects, RULE),
    Fixup("free-arguments", open_objects.free_arguments, RULE, open_objects.undo_free_arguments),
    Fixup("schema-patterns", grammar.schema_patterns, RULE),
    Fixup("schema-bounds", grammar.schema_bounds, RULE),
    Fixup("schema-inline-refs", references.schema_inline_refs, PROBED),
    Fixup("keyword-properties", names.KEYWORDS.apply, PROBED, names.KEYWORDS.undo),
    Fixup("tool-choice", tools.tool_choice, RULE, loses_text=True),
    Fixup("schema-expansion", limits.schema_expansion, RULE),
    Fixup("schema-constants", numbers.schema_constants, RULE),
    Fixup("tool-fields", tools.tool_fields, PROBED),
    Fixup("schema-any-type", templates.schema_any_type, PROBED),
    Fixup("schema-one-type", templates.schema_one_type, PROBED),
    Fixup("schema-numbers", numbers.schema_numbers, PROBED),
    Fixup("schema-details", templates.schema_details, PROBED),
    Fixup("schema-in-description", templates.schema_in_description, PROBED),
)
# These turn one role into another.
_ROLES = (
    Fixup("orphan-results", calls.orphan_results, PROBED),
    Fixup("speaker-names", roles.speaker_names, PROBED),
    Fixup("merge-system", roles.merge_system, PROBED),
    Fixup("late-system", roles.late_system, PROBED),
    Fixup("reasoning-into-text", reasoning.reasoning_into_text, PROBED),
    Fixup("tools-as-text", tools.tools_as_text, PROBED),
    Fixup("calls-as-text", calls.calls_as_text, PROBED),
    Fixup("toolless-calls-as-text", calls.toolless_calls_as_text, PROBED),
    Fixup("system-into-user", roles.system_into_user, PROBED),
)
# The roles are now final, so their order can be repaired.
_TURN_ORDER = (
    Fixup("single-prefill", roles.single_prefill, RULE),
    Fixup("opening-user", roles.opening_user, PROBED),
    Fixup("merge-turns", roles.merge_turns, PROBED),
    Fixup("one-call-per-turn", calls.one_call_per_turn, PROBED),
    Fixup("user-after-results", roles.user_after_results, LEARNED),
    Fixup("answer-before-user", roles.answer_before_user, PROBED),
    Fixup("prefill-as-turn", roles.prefill_as_turn, PROBED),
    Fixup("think-tags", reasoning.think_tags, RULE),
)
# The turns are now final, so their content can be repaired.
_TURN_CONTENT = (
    Fixup("old-text-into-result", calls.old_text_into_result, PROBED, prefix_stable=False),
    Fixup("text-into-reasoning", calls.text_into_reasoning, PROBED),
    Fixup("text-into-result", calls.text_into_result, PROBED),
    Fixup("result-names", calls.result_names, PROBED),
    Fixup("short-call-ids", calls.short_call_ids, PROBED),
    Fixup("empty-turns", roles.empty_turns, PROBED),
    Fixup("flatten-text", parts.flatten_text, PROBED),
    Fixup("call-numbers", numbers.call_numbers, PROBED),
    Fixup("result-numbers", numbers.result_numbers, PROBED),
    Fixup("media-marker", markers.media_marker, RULE),
)
# These change only the settings beside the turns.
_SETTINGS = (
    Fixup("prefill-without-thinking", roles.prefill_without_thinking, PROBED),
    Fixup("prefill-without-grammar", formats.prefill_without_grammar, RULE),
    Fixup("thinking-switch", controls.thinking_switch, RULE),
    Fixup("reasoning-effort", controls.reasoning_effort, RULE),
    Fixup("max-completion-tokens", controls.max_completion_tokens, RULE),
    Fixup("penalty-windows", controls.penalty_windows, RULE),
    Fixup("streamed-logprobs", controls.streamed_logprobs, RULE),
)
PHASES = (
    Phase(_WELL_FORMED, fast_paths.skip_regular_turns),
    Phase(_HISTORY),
    Phase(_FORMAT),
    Phase(_SCHEMAS, fast_paths.cache_schemas),
    Phase(_ROLES),
    Phase(_TURN_ORDER),
    Phase(_TURN_CONTENT),
    Phase(_SETTINGS),
)
FIXUPS = tuple(fixup for phase in PHASES for fixup in phase.fixups)
NAMES = tuple(fixup.name for fixup in FIXUPS)
RULES = frozenset(fixup.name for fixup in FIXUPS if fixup.when == RULE)
# A user turn makes templates drop the reasoning before it, so that has to become text.
AFTER_REFUSAL = frozenset({"user-after-results", "reasoning-into-text"})
RECALL = "recall-reasoning"
TOOLS_AS_TEXT = "tools-as-text"
BY_REASONING_REPLAY = {"keep-last": "keep-last-reasoning", "none": "drop-reasoning"}


def chain(wanted: Collection[str]) -> tuple[Phase, ...]:
    """Returns the phases with only the named fixups in them."""
    chosen = (tuple(it for it in phase.fixups if it.name in wanted) for phase in PHASES)
    return tuple(replace(phase, fixups=it) for phase, it in zip(PHASES, chosen, strict=True) if it)
