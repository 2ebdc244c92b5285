"""A server must not start on a copy of its release in which something that the masks rely on has changed."""

import os
import shutil

import pytest

from serving.servers import HERE, InferenceServer

VLLM, SGLANG = "v1/structured_output/__init__.py", "srt/sampling/grammar_mask.py"
CHANGES = {
    ("vllm", "layout"): (VLLM, "grammar_idx * mask_stride", "(grammar_idx ^ 1) * mask_stride", "layout of .* rows"),
    ("vllm", "method"): (VLLM, "def accept_tokens(", "def take_tokens(", "has no accept_tokens"),
    ("sglang", "layout"): (SGLANG, "row=row,", "row=len(grammars) - 1 - row,", "layout of .* rows"),
    ("sglang", "method"): ("srt/constrained/base_grammar_backend.py", "def rollback(", "def undo(", "has no rollback"),
}


@pytest.mark.parametrize("change", ["layout", "method"])
def test_the_start_stops_and_names_the_change(kind, change, tmp_path_factory):
    name, old, new, message = CHANGES[kind, change]
    (installed,) = (HERE / "../build/serving" / kind).glob(f"lib/python3.??/site-packages/{kind}")
    release = tmp_path_factory.mktemp("release")
    shutil.copytree(installed, release / kind, copy_function=os.symlink)
    source = (file := release / kind / name).read_text()
    assert old in source
    file.unlink()
    file.write_text(source.replace(old, new))
    with pytest.raises(RuntimeError, match=f"maskwire cannot serve {kind} .* which has changed: .*{message}"):
        InferenceServer(kind, RELEASE=str(release)).kill()
