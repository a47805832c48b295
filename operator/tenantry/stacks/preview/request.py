"""The Secret through which a command asks the operator for a tree or a diff, and is answered.

Its label says which right over the instance the request needs, and an admission policy lets nobody
write it who lacks that right. The operator takes it by removing the label.
"""

import gzip
import json
import zlib
from dataclasses import dataclass
from typing import Self
from uuid import uuid4

from pydantic import TypeAdapter

from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, dig, encode_data, secret_data
from tenantry.kube.problems import NeedsChange
from tenantry.stacks.preview.findings.results import Answer

REQUEST = "tenantry.dev/stack-request"
"""The Secret's type, and its label."""
POLICY = "tenantry-stack-requests"
VERBS = ("get", "patch", "create")
WORK_SECONDS = 60
_INSTANCE = "tenantry.dev/instance"
_GIVEN, _ANSWER = "instance.json", "answer.json.gz"
_LARGEST_INSTANCE = 256 * 1024
_LARGEST_ANSWER, _LARGEST_UNPACKED = 700 * 1024, 32 * 2**20
_ANSWERS = TypeAdapter(Answer)


@dataclass(frozen=True)
class Question:
    verb: str
    """`get` asks for a tree, and the others for a diff."""
    group: str
    plural: str
    key: Key
    given: Object | None = None
    """For a diff, the instance as its file has it."""

    def to_secret(self) -> Object:
        if len(given := json.dumps(self.given).encode()) > _LARGEST_INSTANCE:
            raise _too_large()
        metadata = {
            "labels": {REQUEST: self.verb},
            "annotations": {_INSTANCE: f"{self.group}/{self.plural}/{self.key.name}"},
        }
        key = Key(self.key.namespace, f"tenantry-request-{uuid4().hex[:12]}")
        return SECRETS.new(key, metadata=metadata, type=REQUEST, data=encode_data({_GIVEN: given}))

    @classmethod
    def in_secret(cls, secret: Object) -> Self:
        """The instance is the one that the policy has checked, whatever the data says."""
        metadata, text = secret["metadata"], secret_data(secret).get(_GIVEN, b"null")
        if len(text) > _LARGEST_INSTANCE:
            raise _too_large()
        try:
            group, plural, name = metadata["annotations"][_INSTANCE].split("/")
            key, given = Key(metadata["namespace"], name), None
            if (verb := metadata["labels"][REQUEST]) != "get":
                given = {**json.loads(text)}
                given["metadata"] = {**given["metadata"], "namespace": key.namespace, "name": name}
        except (KeyError, TypeError, ValueError, RecursionError):
            raise NeedsChange("Invalid", "the request cannot be read") from None
        return cls(verb, group, plural, key, given)


def is_waiting(secret: Object) -> bool:
    return dig(secret, "metadata", "labels", REQUEST) in VERBS


def answering(answer: Answer) -> Object:
    """A patch for the Secret."""
    text = _ANSWERS.dump_json(answer)
    if len(text) > _LARGEST_UNPACKED or len(packed := gzip.compress(text, 6)) > _LARGEST_ANSWER:
        message = "the answer is too large for a Secret: an administrator can run this command"
        return answering(Answer(problem=("TooLarge", message)))
    return {"data": encode_data({_ANSWER: packed})}


def answer_in(secret: Object) -> Answer | None:
    if (packed := secret_data(secret).get(_ANSWER)) is None:
        return None
    try:
        unpacker = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
        return _ANSWERS.validate_json(unpacker.decompress(packed, _LARGEST_UNPACKED))
    except (ValueError, zlib.error):
        message = "the operator's answer cannot be read: use the command of the operator's version"
        raise NeedsChange("Invalid", message) from None


def _too_large() -> NeedsChange:
    message = f"the operator previews no instance of over {_LARGEST_INSTANCE // 1024} KiB"
    return NeedsChange("TooLarge", message)
