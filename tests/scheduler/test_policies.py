import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.scheduler.policies import expressions
from launcher.scheduler.policies.capacity import CapacityPolicy, Tenant
from launcher.scheduler.policies.expressions import Either, ExpressionError, Reference
from launcher.scheduler.policies.groups import GroupPolicy, GroupRules
from launcher.scheduler.policies.matrix import MatrixPolicy

MODELS = "abcdef"


def matrix(costs=None, /, **sets):
    parsed = {name: expressions.parse(text, str) for name, text in sets.items()}
    return MatrixPolicy(expressions.in_solving_order(parsed), costs or {})


def test_groups():
    shared, quiet = GroupRules(swap=False), GroupRules(exclusive=False)
    kept = GroupRules(swap=False, exclusive=False, persistent=True)
    policy = GroupPolicy({"a": shared, "b": shared, "c": quiet, "d": quiet, "e": kept})
    everyone = {*"abcdexy"}
    assert policy("a", everyone - {"a"}) == {*"cdxy"}
    assert policy("c", everyone - {"c"}) == {"d"}
    assert policy("e", everyone - {"e"}) == set()
    assert policy("x", everyone - {"x"}) == {*"abcdy"}


def test_two_groups_with_the_same_settings_are_still_two():
    assert GroupPolicy({"a": GroupRules(swap=False), "b": GroupRules(swap=False)})("a", {"b"}) == {
        "b"
    }


def test_and_binds_tighter_than_or_and_any_subset_may_run():
    policy = matrix(only="a & b & c | d & e")
    assert policy("a", {"c"}) == set()
    assert policy("d", {"a", "e"}) == {"a"}
    assert policy("unlisted", {"a", "b"}) == {"a", "b"}


def test_the_cheapest_eviction_wins_then_the_first_set_then_the_leftmost():
    assert matrix({"a": 3}, x="t & a", y="t & b & c")("t", {*"abc"}) == {"b", "c"}
    assert matrix(set10="t & a", set9="t & b")("t", {*"ab"}) == {"a"}
    assert matrix(x="t & (b | a)")("t", {*"ab"}) == {"a"}
    assert matrix(a="t & b | +z", z="t & c")("t", {*"bc"}) == {"b"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "expected a name at the end"),
        ("a b", "expected '&' or '|' at character 3"),
        ("(a | b", r"expected '\)' at the end"),
        ("a && b", "expected a name at character 4"),
        ("org/a", "needs a name in 'vars'"),
        ("(" * 100 + "a", "more than 64 deep"),
    ],
)
def test_a_bad_expression_says_where(text, complaint):
    with pytest.raises(ExpressionError, match=complaint):
        expressions.parse(text, str)


def test_products_and_references_are_never_expanded():
    factors = [[f"m{row}-{column}" for column in range(30)] for row in range(30)]
    sets = {"s0": " & ".join(f"({' | '.join(names)})" for names in factors)}
    sets |= {f"s{n}": f"+s{n - 1} | +s{n - 1}" for n in range(1, 2000)}
    assert matrix(**sets)("m7-1", {names[0] for names in factors}) == {"m7-0"}
    any_twelve = " & ".join([f"({' | '.join(factors[0])})"] * 12)
    assert len(matrix(s=any_twelve)("m0-29", {*factors[0][:12]})) == 1


def combinations(expression, sets):
    if isinstance(expression, str):
        return [{expression}]
    if isinstance(expression, Reference):
        return combinations(sets[expression.name], sets)
    parts = [combinations(part, sets) for part in expression.parts]
    if isinstance(expression, Either):
        return [each for part in parts for each in part]
    return [set().union(*choice) for choice in itertools.product(*parts)]


def texts(*leaves):
    def joined(inner):
        parts = st.lists(inner, min_size=2, max_size=3)
        return st.builds(lambda sign, items: f"({sign.join(items)})", st.sampled_from("&|"), parts)

    return st.recursive(st.sampled_from([*MODELS, *leaves]), joined, max_leaves=8)


@settings(max_examples=400)
@given(
    st.fixed_dictionaries({"first": texts("+second"), "second": texts(), "third": texts()}),
    st.dictionaries(st.sampled_from(MODELS), st.integers(1, 3)),
    st.sets(st.sampled_from(MODELS[1:])),
)
def test_the_solver_agrees_with_listing_every_combination(sets, costs, resident):
    parsed = {name: expressions.parse(text, str) for name, text in sets.items()}
    ordered = expressions.in_solving_order(parsed).values()
    allowed = [it for each in ordered for it in combinations(each, parsed) if "a" in it]
    best = min(allowed or [set()], key=lambda it: sum(costs.get(m, 1) for m in resident - it))
    assert matrix(costs, **sets)("a", resident) == resident - best


amounts = st.fixed_dictionaries({"x": st.integers(0, 6), "y": st.integers(0, 6)})


@settings(max_examples=300)
@given(st.fixed_dictionaries(dict.fromkeys(MODELS, st.builds(Tenant, amounts, st.integers(0, 2)))))
def test_capacity_evicts_by_cost_then_count_then_id(tenants):
    def fits(victims):
        staying = [tenants[model] for model in MODELS if model not in victims]
        return all(sum(it.amounts[pool] for it in staying) <= 10 for pool in "xy")

    choices = (it for size in range(6) for it in itertools.combinations(MODELS[1:], size))
    best = min(
        filter(fits, choices), key=lambda it: (sum(tenants[m].evict_cost for m in it), len(it), it)
    )
    assert CapacityPolicy({"x": 10, "y": 10}, tenants)("a", {*MODELS[1:]}) == {*best}
