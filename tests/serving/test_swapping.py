"""Who is served when: loads, swaps, queues, limits and idle expiry, on real processes."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.harness import eventually, finish, is_alive, standin

TWO = {"a": standin("a"), "b": standin("b")}


def test_real_servers_are_loaded_on_demand_and_swapped(launch, llama, builds):
    models = {"new": llama("I am new."), "old": llama("I am old.", binary=builds[7880])}
    launcher = launch({"models": models})
    assert launcher.running() == {}
    # Each also comes back to a port that the other build's kind of socket has just left.
    for model in ("new", "old", "new", "old"):
        assert launcher.chat(model).json["choices"][0]["message"]["content"] == f"I am {model}."
        assert launcher.running() == {model: "ready"}


def test_a_swap_waits_for_the_running_stream(launch):
    launcher = launch({"maxWait": 0, "models": TWO})
    stream = launcher.begin_chat("a", stream=True, chunks=10, pause=0.1).getresponse()
    assert launcher.chat("b").json["name"] == "b"
    events = finish(stream).events
    assert len(events) == 11
    assert all("error" not in event for event in events)


def test_steady_traffic_cannot_starve_another_model(launch):
    launcher = launch({"maxWait": 1, "models": TWO})
    done, answers = threading.Event(), []

    def keep_busy(pause):
        while not done.is_set():
            answers.append(launcher.chat("a", pause=pause))

    with ThreadPoolExecutor() as pool:
        for pause in (0.11, 0.17, 0.23, 0.29):
            pool.submit(keep_busy, pause)
        try:
            eventually(lambda: len(answers) > 4)
            before = len(answers)
            assert launcher.chat("b").json["name"] == "b"
            served_meanwhile = len(answers) - before
        finally:
            done.set()

    assert served_meanwhile > 4, "until maxWait, the busy model takes new requests"
    assert {answer.json["name"] for answer in answers} == {"a"}
    assert "a: is draining" in launcher.log


def test_a_backlog_on_a_real_server_does_not_keep_another_model_waiting(launch, llama):
    launcher = launch({"maxWait": 0.5, "models": {"a": llama("Hi."), "b": standin("b")}})
    endless = {"ignore_eos": True, "logit_bias": [[100, 100]], "max_tokens": 500}
    backlog = [launcher.begin_chat("a", **endless) for _ in range(64)]
    eventually(lambda: launcher.running() == {"a": "ready"})
    assert launcher.chat("b").json["name"] == "b"
    assert launcher.get("/api/metrics/activity?model=a").json["total"] < 48
    assert all(finish(it.getresponse()).status == 200 for it in backlog)


def test_serialize_runs_one_request_at_a_time(launch):
    launcher = launch({"models": {"a": standin("a", serialize=True)}})
    waiting = [launcher.begin_chat("a", pause=0.1) for _ in range(5)]
    assert all(finish(it.getresponse()).status == 200 for it in waiting)
    assert launcher.get("/upstream/a/").json["peak"] == 1


def test_64_requests_at_once_all_succeed_on_a_real_server(launch, llama, each_server):
    launcher = launch({"models": {"a": llama("Hi.", binary=each_server)}})
    waiting = [launcher.begin_chat("a") for _ in range(64)]
    answers = [finish(connection.getresponse()) for connection in waiting]
    assert [it.json["choices"][0]["message"]["content"] for it in answers] == ["Hi."] * 64
    assert launcher.log.count("a: starting") == 1


def test_a_burst_for_two_models_is_served_in_batches(launch):
    slow = {name: standin(name, "--slow-start", "1", serialize=True) for name in "ab"}
    launcher = launch({"models": slow})
    waiting = [(name, launcher.begin_chat(name)) for name in "ab" * 32]
    assert all(finish(it.getresponse()).json["name"] == name for name, it in waiting)
    assert launcher.log.count(": starting") == 2


def test_an_explicit_concurrency_limit_gives_429(launch):
    launcher = launch({"models": {"a": standin("a", concurrencyLimit=2)}})
    held = [launcher.begin_chat("a", stream=True, chunks=999, pause=0.1) for _ in range(2)]
    streams = [connection.getresponse() for connection in held]
    refused = launcher.chat("a")
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert refused.json["error"]["code"] == "concurrency_limit"

    streams[0].close()
    held[0].close()
    eventually(lambda: launcher.chat("a").status == 200)


def test_the_queue_has_a_bound(launch):
    launcher = launch({"maxQueue": 1, "models": TWO})
    held = launcher.begin_chat("a", stream=True, chunks=999, pause=0.1).getresponse()
    refused = launcher.chat("b")
    assert (held.status, refused.status) == (200, 503)
    assert "maxQueue" in refused.error


def test_an_idle_model_is_unloaded_after_its_ttl_but_not_in_mid_request(launch):
    launcher = launch({"globalTTL": 0.3, "models": TWO})
    pid = launcher.chat("a", pause=1).json["pid"]
    eventually(lambda: launcher.running() == {})
    assert not is_alive(pid)


def test_a_client_that_leaves_cancels_a_real_generation(launch, llama):
    launcher = launch({"models": {"a": llama("Hi.")}})
    endless = {"ignore_eos": True, "logit_bias": [[100, 100]], "max_tokens": 16000}
    connection = launcher.begin_chat("a", stream=True, **endless)
    response = connection.getresponse()
    assert launcher.get("/upstream/a/slots").json[0]["is_processing"]

    response.close()
    connection.close()

    eventually(lambda: not launcher.get("/upstream/a/slots").json[0]["is_processing"])
    assert launcher.get("/upstream/a/slots").json[0]["next_token"][0]["n_decoded"] < 16000


def test_a_client_that_leaves_before_any_answer_frees_its_model(launch):
    launcher = launch({"maxWait": 600, "models": TWO})
    connection = launcher.begin_chat("a", pause=600)
    eventually(lambda: launcher.get("/upstream/a/").json["active"])
    connection.close()
    assert launcher.chat("b").json["name"] == "b"


def test_a_waiter_that_leaves_evicts_nothing(launch):
    launcher = launch({"maxWait": 0, "models": TWO})
    pid = launcher.chat("a").json["pid"]
    stream = launcher.begin_chat("a", stream=True, chunks=999, pause=0.1).getresponse()
    waiter = launcher.begin_chat("b")
    eventually(lambda: "a: is draining" in launcher.log)

    waiter.close()

    assert launcher.chat("a").json["pid"] == pid
    assert stream.readline()


def test_a_load_goes_on_when_its_client_leaves(launch):
    launcher = launch({"models": {"a": standin("a", "--slow-start", "1")}})
    connection = launcher.begin_chat("a")
    eventually(lambda: launcher.running() == {"a": "starting"})
    connection.close()
    eventually(lambda: launcher.running() == {"a": "ready"})


def test_two_clients_on_two_models_do_not_swap_for_every_request(launch):
    launcher = launch({"linger": 3, "models": {name: standin(name) for name in "ab"}})

    def ten_in_a_row(name):
        return {launcher.chat(name, pause=0.05).json["name"] for _ in range(10)}

    with ThreadPoolExecutor(2) as clients:
        assert list(clients.map(ten_in_a_row, "ab")) == [{"a"}, {"b"}]
    assert launcher.log.count(": starting") <= 4


def test_the_next_models_file_is_read_while_the_last_one_drains(launch, llama):
    entry = llama("Hi.")
    launcher = launch({"models": {"a": standin("a"), "b": entry}})
    stream = launcher.begin_chat("a", stream=True, chunks=999, pause=0.05).getresponse()
    waiting = launcher.begin_chat("b")
    eventually(lambda: "b: read ahead in model-0.gguf" in launcher.log)
    assert launcher.running() == {"a": "ready"}
    stream.close()
    assert finish(waiting.getresponse()).status == 200
