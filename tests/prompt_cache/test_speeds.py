from launcher.prompt_cache.speeds import Speeds

TOKENS, SIZE = 30_000, 30_000 * 150_000  # A fast GPU computes these in 7.5 s.


def test_a_transfer_is_refused_only_on_a_measurement_and_not_for_ever():
    speeds = Speeds(tokens_per_second=4000)
    assert speeds.approve(TOKENS, SIZE)
    speeds.moved(SIZE, 30)
    answers = [speeds.approve(TOKENS, SIZE) for _ in range(10)]
    assert not answers[0] and answers[-1]


def test_a_small_file_that_waited_for_a_batch_says_nothing_of_the_disk():
    speeds = Speeds(tokens_per_second=4000)
    speeds.moved(1 << 20, 5)
    assert speeds.approve(TOKENS, SIZE)


def test_a_large_file_gets_time_but_never_more_than_its_prefill():
    assert Speeds(tokens_per_second=100).allowance(TOKENS, SIZE) == 45
    assert Speeds(tokens_per_second=4000).allowance(TOKENS, SIZE) == 7.5
