"""A fingerprint is the same in every process."""

import os
import textwrap

from datalayer.revisions.drift.tokens import token
from tests.support.records import output_of, start_python


def test_the_code_token_is_the_same_on_every_python(tmp_path):
    source = """
        from datalayer.revisions.drift.fingerprint import Subject, take

        def make(size=3):
            words = {"a", "b", "c"}
            return [f"{n!r:>{size}}x" for n in range(size) if n in words or (lambda m: m[1:2])(n)]

        print(take(Subject(make)).fingerprint.items["the factory's code"][0])
    """
    assert output_of(start_python(textwrap.dedent(source))) == "3343173c0da74b1a280810eeda19894e"


def test_tokens_are_the_same_in_every_process():
    value = "[{'a', 'b', 'c'}, {'x': 1.5}, __import__('numpy').arange(3)]"
    script = f"from datalayer.revisions.drift.tokens import token; print(token({value}))"
    assert output_of(start_python(script)) == token(eval(value))


def test_a_set_of_objects_has_one_token_whatever_the_hash_seed():
    script = "from datalayer.revisions.drift.tokens import token"
    script += "; print(token([{(w, 1) for w in 'abcdefgh'}, set('xyz')]))"
    found = {output_of(start_python(script, env={**os.environ, "PYTHONHASHSEED": seed})) for seed in "12"}
    assert len(found) == 1
