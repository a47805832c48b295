import gzip
import json
import random

import pytest

from tenantry.kube.objects import Key, encode_data
from tenantry.kube.problems import NeedsChange
from tenantry.stacks.preview.findings.results import Answer
from tenantry.stacks.preview.request import Question, answer_in, answering

KIB = 1024


def question(text):
    given = {"metadata": {"namespace": "team", "name": "a"}, "spec": {"text": text}}
    return Question("patch", "example.com", "shops", Key("team", "a"), given)


def with_instance(text):
    """As a command that is none of ours could send it."""
    return {**question("").to_secret(), "data": encode_data({"instance.json": text.encode()})}


def test_both_ends_refuse_an_instance_past_the_limit():
    fitting, too_large = question("x" * 255 * KIB), question("x" * 256 * KIB)
    assert Question.in_secret(fitting.to_secret()) == fitting
    with pytest.raises(NeedsChange, match="no instance of over 256 KiB"):
        too_large.to_secret()
    with pytest.raises(NeedsChange, match="no instance of over 256 KiB"):
        Question.in_secret(with_instance(json.dumps(too_large.given)))


@pytest.mark.parametrize(
    "text",
    ["", "null", "[]", "{}", '{"metadata": 1}', "[" * 100_000],
    ids=lambda text: text[:16],
)
def test_what_is_no_instance_is_refused(text):
    with pytest.raises(NeedsChange, match="cannot be read"):
        Question.in_secret(with_instance(text))


def test_the_data_cannot_name_another_instance_than_the_policy_has_checked():
    other = json.dumps({"metadata": {"namespace": "theirs", "name": "b"}})
    given = Question.in_secret(with_instance(other)).given
    assert given["metadata"] == {"namespace": "team", "name": "a"}


def test_an_answer_that_fits_no_secret_says_so():
    def answered(text):
        return answer_in(answering(Answer(problem=("Given", text)))).problem[0]

    noise = random.Random(1).randbytes
    assert answered(noise(500 * KIB).hex()) == "Given"
    assert answered(noise(701 * KIB).hex()) == answered("x" * 32 * KIB * KIB) == "TooLarge"


def test_a_command_does_not_unpack_an_answer_past_the_limit():
    text = json.dumps({"problem": ["Given", "x" * 32 * KIB * KIB]}).encode()
    with pytest.raises(NeedsChange, match="cannot be read"):
        answer_in({"data": encode_data({"answer.json.gz": gzip.compress(text)})})
