"""A short, seeded round of the readers' fuzzer, without coverage."""

import copy
import random

import pytest

from tests.fuzz.readers_damage import damage
from tests.fuzz.readers_targets import READERS, WORDS
from tunewright import Target, TunewrightError


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_document_is_read_or_refused(name):
    if name == "manifest" and Target.host().architecture != "x86_64":
        pytest.skip("The saved package is for x86-64.")
    reader, rng, refused = READERS[name], random.Random(0), 0
    seeds = reader.seeds()
    reader.read(seeds[0])
    for _ in range(20):
        document = copy.deepcopy(rng.choice(seeds))
        damage(document, rng.choice(seeds), WORDS, rng)
        try:
            reader.read(document)
        except TunewrightError:
            refused += 1
    assert refused
