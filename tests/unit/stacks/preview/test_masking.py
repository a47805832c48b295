import json

from hypothesis import given
from hypothesis import strategies as st

from tenantry.apply.diff import Difference
from tenantry.apply.objects.changes import Ref
from tenantry.kube.objects import Key
from tenantry.stacks.preview.findings.masking import Mask, texts_in

SHAPES = st.recursive(
    st.sampled_from(["plain", "other", 1, None, ...]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["name", "value", "env"]), inner, max_size=3)
    ),
    max_leaves=12,
)


def rendered(shape, password):
    """With the password wherever the shape has `...`."""
    spec = json.loads(json.dumps(shape, default=lambda _: f"<{password}>"))
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}


def masked(before, after, control):
    difference = Difference(Ref("", "Pod", Key("", "a")), "configured", before, after)
    return Mask(set(texts_in(after, control)), set(), str).over(difference)


@given(SHAPES, SHAPES, SHAPES)
def test_neither_the_old_password_nor_the_new_one_shows(old, new, control):
    for earlier in ("sesame", "hunter2"):
        found = masked(rendered(old, earlier), rendered(new, "sesame"), rendered(control, "decoy"))
        assert "sesame" not in str(found)
        assert "hunter2" not in str(found)


@given(SHAPES)
def test_what_no_secret_has_touched_shows(shape):
    after = rendered(shape, "same")
    assert masked(None, after, after).after == after
