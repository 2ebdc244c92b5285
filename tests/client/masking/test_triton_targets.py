"""The interpreter runs code that a GPU's compiler would refuse, so the kernels are also compiled for real targets."""

import pytest

triton = pytest.importorskip("triton", reason="Triton runs on Linux only")

TARGETS = {"sm_80": ("cuda", 80, 32), "sm_90": ("cuda", 90, 32), "gfx942": ("hip", "gfx942", 64)}
CONSTANTS = {"WIDTH": 151_936, "BLOCK": 1024, "BLOCKS": 256}


@pytest.mark.parametrize(("target", "scores"), [("sm_80", "fp16"), ("sm_90", "fp32"), ("gfx942", "bf16")])
@pytest.mark.parametrize("name", ["_mask_block", "_revive_block"])
def test_a_kernel_compiles(name, target, scores, monkeypatch, tmp_path):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from gen_client.masking import triton_kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = getattr(triton_kernel, name)
    types = {"scores": f"*{scores}", "out": f"*{scores}", "masks": "*i32", "slots": "*i64", "usable": "*i32"}
    types |= {"lowest": "fp32"} | dict.fromkeys(CONSTANTS, "constexpr")
    signature = {argument: types.get(argument, "i32") for argument in kernel.arg_names}
    constants = {constant: value for constant, value in CONSTANTS.items() if constant in signature}
    compiled = triton.compile(ASTSource(kernel, signature, constants), target=GPUTarget(*TARGETS[target]))
    assert compiled.asm["hsaco" if target.startswith("gfx") else "cubin"].startswith(b"\x7fELF")
