"""The keys that name models, groups, sets, pools, peers and profiles."""

import pytest

from launcher.backends.inspector import Inspector
from launcher.catalog import builder
from launcher.config.problems import ConfigError

MODELS = "models: {a: {cmd: 'x ${PORT}', aliases: [first]}, b: {cmd: 'x ${PORT}'}}\n"
PEER = "{proxy: 'http://127.0.0.1:1', models: [m]}"
CAPACITY = "routing: {router: {use: capacity, settings: {capacity: {pools: {gpu: 8}}}}}\n"


@pytest.fixture
def build(read):
    return lambda text: builder.build(read(text), Inspector())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("groups: {g: {members: [first]}}", r"groups.g.members\[0\]: no model id 'first'"),
        ("groups: {g: {members: [a]}, h: {members: [a]}}", "already in the group g"),
        ("groups: {g: {}}\nmatrix: {sets: {s: a}}", "matrix: cannot stand beside groups"),
        ("groups: {g: {}}\nrouting: {router: {use: group}}", "cannot stand beside routing.router"),
        ("routing: {router: {use: matrix}}", "needs routing.router.settings.matrix"),
        ("routing: {router: {use: capacity}}", "needs routing.router.settings.capacity"),
        ("routing: {router: {use: lru}}", "routing.router.use: must be 'group'"),
        ("routing: {scheduler: {use: lifo}}", "routing.scheduler.use: must be 'fifo'"),
        ("routing: {scheduler: {settings: {fifo: {priority: {c: 1}}}}}", "priority.c: no model"),
        ("matrix: {vars: {x: a}}", "matrix.sets: is required"),
        ("matrix: {sets: {}}", "matrix.sets: cannot be empty"),
        ("matrix: {sets: {s: a & first}}", "sets.s: 'first' is neither a var nor a model id"),
        ("matrix: {sets: {s: a & +t}}", "sets.s: no set 't'"),
        ("matrix: {sets: {s: +t, t: a | +s}}", "sets.t: refers to itself"),
        ("matrix: {vars: {x: c}, sets: {s: x}}", "vars.x: no model id 'c'"),
        ("matrix: {vars: {x y: a}, sets: {s: a}}", "vars.x y: a name is up to 32"),
        ("matrix: {evict_costs: {a: 0}, sets: {s: a}}", "evict_costs.a: must be greater"),
        ("matrix: {evict_costs: {c: 1}, sets: {s: a}}", "evict_costs.c: no model id"),
        ("profiles: {p: [a, b]}", "profiles.p: a list of models is the old form"),
        ("profiles: {p: {pins: {}}}", "pins: cannot be empty"),
        ("profiles: {p: {pins: {x: frist}}}", "pins.x: no model 'frist'; did you mean first?"),
        ("hooks: {on_startup: {profile: p}}", "no profile 'p'"),
        ("selectors: {s: {targets: [a]}}", "strategy: is required"),
        ("selectors: {s: {strategy: pin, targets: []}}", "targets: cannot be empty"),
        ("selectors: {first: {strategy: pin, targets: [a]}}", "also a model's id or alias"),
        ("selectors: {s: {strategy: pin, targets: [s]}}", "is a selector"),
        ("selectors: {s: {strategy: spillover, targets: [a, first]}}", "same model"),
        ("selectors: {s: {strategy: spillover, targets: [a, b]}}", "cannot all be loaded at once"),
        ("selectors: {s: {strategy: pin, targets: [a], settings: {spillover: 0}}}", "spillover"),
        (
            f"peers: {{p: {PEER}}}\nselectors: {{s: {{strategy: warm, targets: [m]}}}}",
            "this machine",
        ),
        (f"peers: {{p: {PEER}, q: {PEER}}}\ndefaultModel: m", "several peers have 'm'"),
        (f"peers: {{p: {PEER}}}\nprofiles: {{x: {{pins: {{p/m: a}}}}}}", "'p/m' is also a model"),
        ("peers: {p: {models: [m]}}", "peers.p.proxy: is required"),
        ("peers: {p: {proxy: 'http://127.0.0.1:1'}}", "needs 'models"),
        ("store: {}", "store.path: is required"),
        ("performance: {every: 4s}", "at least 5s"),
        ("performance: {every: soon}", "at least 5s"),
        ("history: {maxAge: 30}", "with its unit"),
        ("history: {maxAge: -1d}", "with its unit"),
        ("upstream: {ignorePaths: ['(']}", "is no regular expression"),
        ("globalConcurrencyLimit: -1", "must be greater than or equal to 0"),
        ("security: {cors: {allowedOrigins: ['http://a.test/']}}", "scheme://host"),
        ("security: {cors: {allowCredentials: true}}", "list yours in allowedOrigins"),
        ("security: {cors: {allowedHeaders: ['a, b']}}", "one name to an item"),
        ("logToStdout: file", "logToStdout: must be"),
    ],
)
def test_a_wrong_top_level_key_is_named(build, text, message):
    with pytest.raises(ConfigError, match=rf"c.yaml:[23]: .*{message}"):
        build(MODELS + text)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("capacities: {cpu: 1}", "capacities.cpu: no pool 'cpu'"),
        ("capacities: {gpu: 9}", "could never load"),
        ("capabilities: {in: [smell]}", r"capabilities.in\[0\]: must be 'text'"),
        ("capabilities: {context: -1}", "capabilities.context"),
        ("filters: {setParamsByID: {b: {}}}", "is the id of another model"),
        ("filters: {setParamsByID: {second: {}}}", "is an alias of"),
        ("filters: {setParamsByID: {a: {}, '${MODEL_ID}': {}}}", "as another key is"),
        ("filters: {setParamsByID: {'${nope}': {}}}", "unknown macro"),
        ("rpc: [nowhere]", "expected HOST:PORT"),
    ],
)
def test_a_wrong_model_key_is_named(build, keys, message):
    text = f"models:\n  a: {{hf: x, {keys}}}\n  b: {{hf: x, aliases: [second]}}\n{CAPACITY}"
    with pytest.raises(ConfigError, match=message):
        build(text)


def test_keys_that_the_chosen_router_does_not_read_are_warned_of(read):
    config = read("""
        models: {a: {hf: x, capacities: {gpu: 1}}}
        routing: {router: {settings: {matrix: {sets: {s: a}}}}}
        hooks: {on_startup: {preload: [b]}}
        logRequests: true
    """)
    assert [warning.key[-1] for warning in config.warnings()] == [
        *("logRequests", 0, "matrix", "capacities")
    ]


def test_durations_and_the_keys_of_set_params_by_id(read):
    settings = read("""
        performance: {every: 1m30.5s}
        macros: {mode: think}
        models: {a: {hf: x, aliases: [z], filters: {setParamsByID: {'${MODEL_ID}:${mode}': , a: }}}}
    """).settings
    assert settings.performance.every == 90.5
    assert settings.owners == {"a": "a", "z": "a", "a:think": "a"}


def test_rpc_servers_come_before_the_devices_that_they_add(build, server):
    entries = build(f"""
        backends: {{cpu: {{binary: {server}}}}}
        backend: cpu
        promptCache: false
        models:
          all: {{hf: x, rpc: ['10.0.0.1:50052', 'box:1']}}
          some: {{hf: x, rpc: ['box:1'], devices: [RPC0]}}
    """).entries
    assert entries["all"].spec.command.argv[-2:] == ("--rpc", "10.0.0.1:50052,box:1")
    assert entries["some"].spec.command.argv[-4:] == ("--rpc", "box:1", "--device", "RPC0")
