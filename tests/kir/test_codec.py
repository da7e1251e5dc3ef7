import json

import pytest
from kernel_building import J, launch, launches, loop, store

from magi_fuzz.errors import UsageError
from magi_fuzz.kir import from_json, to_json


def test_generated_launches_survive_strict_json():
    for given in launches(200, "codec"):
        assert repr(from_json(json.loads(json.dumps(to_json(given), allow_nan=False)))) == repr(given)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"store"', '"exec"', "a node's tag is 'exec'"),
        ('"j", "j"', '"j", "q"', "'q' is not a variable declared earlier"),
        ('"j"', '"j; import os"', "cannot be a name"),
        ('"grid": [1]', '"grid": [100000]', "at most 4096 programs"),
        ('"block": 4', '"block": 3', "a power of two"),
    ],
)
def test_a_bad_kernel_gives_a_clean_error(old, new, words):
    with pytest.raises(UsageError, match=words):
        from_json(json.loads(json.dumps(to_json(launch(loop(2, store(J, J))))).replace(old, new)))
