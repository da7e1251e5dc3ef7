"""The numbers that decide where a run's cases and time go. No verdict depends on them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """A share is of the cases that the shares above it in its group have left."""

    # A large example is cut down first. Once that has given a seed, it gets only this share.
    cutting_share: float = 0.35
    sites_in_a_window: int = 3
    most_neighbourhoods: int = 10
    # A model with more elements than this is never run whole in a search.
    most_elements_run: int = 1 << 20
    # For a pass with a compile range: cases with a number of tokens that it takes, if it takes few tokens or not.
    ranged_share: float = 0.15
    ranged_share_if_needed: float = 0.9

    # So many ATen calls that a pass looks for, and as many short programs that it rewrites, are swept.
    most_sweeps: int = 12
    spelled_firings: int = 30
    most_trimmed_for_sweeps: int = 30
    # A sweep's first changes find the most. The rest wait, with the walks that pile changes up, for a smaller share.
    first_changes: int = 50
    later_changes: int = 250
    sweep_share: float = 0.65
    later_sweep_share: float = 0.4
    # At the export stages these need a capture.
    captured_symbolic_sweeps: int = 3
    captured_writes: int = 12
    # Writes get theirs at so many times the stage's usual rate.
    write_capture_boost: int = 8
    longest_walk: int = 500
    changes_piled: int = 12
    # New seeds are run once more, to see what the pass compares. Most comparisons are not about the program's numbers.
    most_comparison_runs: int = 60
    tries_for_a_comparison: int = 3
    most_wishes_granted: int = 12
    # Of cases that are not part of a sweep, those whose rewritten graph also runs on other values.
    more_values_share: float = 0.15
    # Beside the examples, a search that has none gets every second case; every fourth if it is idle for so long.
    unaided_patience: int = 3000

    # Where a pass's next case comes from. Faults lie near the author's example, and near programs that fired.
    example_share: float = 0.4
    near_miss_share: float = 0.5
    # Until a pass fires, varying the seeds that got furthest into it is the only way to climb its pattern.
    climbing_share: float = 0.35
    idle_climbing_share: float = 0.65
    # Most passes fire on some theme, so fresh programs get this many cases before any seed is varied.
    themes_first: int = 80
    # Of fresh programs: a pass's own patterns are sure to fire it, and motifs that hold its ops are likely to.
    pattern_share: float = 0.4
    promising_share: float = 0.4

    # And torch's samples, for the ops that it names and the table lacks. Importing them takes seconds, so they wait.
    named_sample_share: float = 0.15
    idle_cases_before_samples: int = 200
    cases_before_samples: int = 2000
    # One case in so many has a value that eager rejects, if a program that fired can be given one. It needs a capture.
    near_valid_every: int = 250
    # A real capture costs about as much as this many direct cases, so few get one unless the pass fires only then.
    capture_cost: int = 100
    captured_share_if_needed: float = 0.95
    # Direct graphs get this many cases to fire on before captures are preferred.
    direct_tries: int = 100
    # What a pass waits for may be just what no direct graph can hold.
    stuck_capture_every: int = 4
    # Size queries can only be captured, so after this many idle cases each such theme gets a few tries.
    size_tries_after: int = 20
    size_tries: int = 2
    # If direct graphs fire the pass, this share of its captures use their themes.
    direct_theme_share: float = 0.7
    # Symbolic sizes need a capture, so they grow rare after so many; later if the pass can use a size with no guard.
    symbolic_tries: int = 4
    unguarded_symbolic_tries: int = 30
    # A stage that builds them directly affords so many times as many. Of those that it cannot build, few are captured.
    direct_symbolic_gain: int = 2
    unbuilt_symbolic_share: float = 0.15

    # Of fresh programs, those with weights and layers: where a pass is given weights, and of the captures elsewhere.
    module_share: float = 0.6
    weight_reader_module_share: float = 0.95
    captured_module_share: float = 0.15

    # Of the cases for the compiled lane. It needs new ops more than near-misses, and beside it a capture is cheap.
    compiled_fresh_share: float = 0.6
    compiled_captured_share: float = 0.25
    # Only large sizes reach a kernel's tiling, and only some programs give a fuser anything to do.
    compiled_large_share: float = 0.3
    backend_options_share: float = 0.8

    # Coverage slows a pass severalfold. Once it fires, few cases are traced if it is long or they reach nothing new.
    affordable_features: int = 2500
    stale_after: int = 150
    least_traced_share: float = 0.03
    # Checking stability calls the pass seven times.
    stability_every: int = 100
    # Shortening seeds takes cases from the search, so it gets some at the start and then a small share.
    free_trims: int = 150
    trimming_share: float = 0.02
    # In milliseconds a case.
    dearest_trimmed: int = 15
    # With more seeds each would seldom be varied. A pass that rewrites any op must leave room for new code.
    most_seeds: int = 300
    most_seeds_for_calls: int = 150
    # One case in this many may be another worker's discovery, so that workers do not all search in one place.
    offer_every: int = 25

    # For a decomposition table. A fault lies in one entry, so most cases are one call of a key.
    table_key_share: float = 0.65
    # Which keys an op reaches is learnt from a few calls of it, and eager refuses most guesses at its arguments.
    table_probes: int = 5
    table_probe_tries: int = 20
    # Until each entry has been traced once, captures are this many times as frequent.
    table_capture_boost: int = 8
    # For a partitioner each step of shrinking is a capture, so programs are short, and the first have static sizes.
    partitioned_ops: int = 8
    partitioned_static_first: int = 15

    # With no pass. A compile is dear, so an example gets most cases, and then programs that a rare rewrite fired on.
    compiler_example_share: float = 0.6
    compiler_near_miss_share: float = 0.25
    # Inductor's patterns are few and well tested, while other fuzzers leave out what the compiler themes make.
    compiler_pattern_share: float = 0.08
    # torch has about a thousand ops and modules, and the table has rows for a quarter of them.
    torch_sample_share: float = 0.42
    training_share: float = 0.28
    compiler_theme_share: float = 0.55
    # Inductor leaves most complex ops to eager, and a missing error fails no run by default.
    complex_share: float = 0.04
    near_valid_share: float = 0.05
    # Each of these makes a compile several times as slow.
    compiler_large_share: float = 0.15
    dynamic_share: float = 0.06
    control_flow_share: float = 0.02
    scalar_share: float = 0.1
    resized_share: float = 0.03
    repeated_share: float = 0.1
    # Most users keep Inductor's defaults.
    settings_share: float = 0.25

    # The most of a slot's time for compiling, and for looking again at familiar failures. The pass lane finds more.
    compile_time_share: float = 0.35
    triage_time_share: float = 0.5
    # How much rarer the examining of like failures grows. A compile makes each look far dearer.
    pass_backoff: float = 1.25
    compiler_backoff: float = 2.0

    # `magi-fuzz guards`: the time for forced guards, once the pass as it is has had some turns. An attack starts from
    # a few of the cases that the guard turned away.
    attack_time_share: float = 0.75
    first_surveys: int = 8
    seeds_for_a_guard: int = 10

    # Explaining a finding judges so many neighbours that need a real capture, or that hang.
    dear_neighbours: int = 24
    # And so many neighbours of neighbours, before it says that a fault needs a 0-d tensor.
    second_neighbours: int = 60


TUNING = Tuning()
