import bayesmotion as bm


def test_it_names_the_strategies_their_source_and_splits_between_people():
    text = bm.summary(bm.find_strategies(bm.simulate.lifts(random_seed=0), progressbar=False))
    assert text.startswith("2 strategies in 60 trials of 21 channels (simulated lifts)")
    squat = next(line for line in text.splitlines() if "strategy 0" in line)
    assert "40 trials, split" in squat
    assert "people" not in squat
    assert "merely separates people" in text
    degrees = [float(line.split()[1]) for line in text.splitlines() if " deg, " in line]
    assert len(degrees) == 3 and degrees == sorted(degrees, reverse=True)


def test_it_names_the_people_on_each_side():
    trials = bm.simulate.two_link(0.9, 0.05, n_trials=20, random_seed=0)
    first = trials["strategy"].values == trials["strategy"].values[0]
    people = [("A", "B")[i % 2] if own else "C" for i, own in enumerate(first)]
    trials = trials.assign_coords(participant=("trial", people))
    text = bm.summary(bm.find_strategies(trials, max_depth=1, progressbar=False))
    assert "people: A, B | C\n" in text or "people: C | A, B\n" in text


def test_a_split_beyond_max_depth_is_not_called_one_strategy():
    found = bm.find_strategies(bm.simulate.lifts(random_seed=0), max_depth=1, progressbar=False)
    assert "40 trials, would split with probability >0.99 (beyond max_depth)" in bm.summary(found)


def test_one_strategy_is_given_with_its_axis():
    trials = bm.simulate.two_link((0.5, 0.95), 0.02, strategy="up", random_seed=4)
    text = bm.summary(bm.find_strategies(trials, max_depth=1, progressbar=False))
    assert text.startswith("1 strategy in 100 trials")
    assert "Main axis of variation" in text
    assert "Motion tree" not in text
