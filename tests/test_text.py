"""A user's text stays text: in PTX, in MLIR, in messages and in the names of files."""

import importlib.util
import json
import os
import re
import runpy
import sys

import jax
import jax.extend.mlir
import numpy as np
import pytest
from native_build import built
from processes import run

import tilecall as tc

TEXT = "%s %n %% \"'\\n\\ {0} ${1} $0 */ // ;\n.entry é核\U0001f600"
NAMES = ["核_é", "_", "shared_memory", "vprintf", "a" * 900]
FILE = "a b'\"%s$x{};é\n.py"

# A real GPU prints when it is next waited for, and a failed assertion ends its context.
on_the_host = pytest.mark.parametrize(
    "backend", ["interpret", "cpu", "emulate-sm_90"], indirect=True
)

SOURCE = """\
import tilecall as tc
import tilecall.language as tl

@tc.jit(debug=True)
def {name}(数据, ñ, TEXT: tl.constexpr):
    tl.device_print(TEXT, ñ)  # {{ "quoted" \\ %d $0 é
    tl.device_assert(ñ != 0, TEXT)
    tl.store(数据, ñ)
"""


def kernel_in(folder, name):
    path = folder / FILE
    path.write_text(SOURCE.format(name=name), encoding="utf-8")
    spec = importlib.util.spec_from_file_location("named", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)


@on_the_host
@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_names_and_printed_text(name, tmp_path, capfd):
    out = np.zeros(1, np.int32)
    kernel_in(tmp_path, name)[1](out, 7, TEXT)
    assert out[0] == 7
    assert capfd.readouterr().out == f"pid (0, 0, 0) idx () {TEXT}7\n"


@pytest.mark.parametrize("name", ["गुणा", "கூட்டல்", "คำนวณ", "rms_\u00b5"], ids=range(4))
def test_names_with_combining_marks_or_that_python_normalises(name, tmp_path):
    path, out = tmp_path / os.fsdecode(b"caf\xe9.py"), np.zeros(1, np.int32)
    path.write_text(f"{SOURCE.format(name=name)}kernel = {name}", encoding="utf-8")
    runpy.run_path(path)["kernel"][1](out, 7, "")
    assert out[0] == 7


@on_the_host
def test_a_nul_does_not_end_the_text(tmp_path, capfd):
    kernel_in(tmp_path, "k")[1](np.zeros(1, np.int32), 7, "before\0after ")
    assert capfd.readouterr().out.replace("\0", "") == "pid (0, 0, 0) idx () beforeafter 7\n"


@on_the_host
def test_an_assertion_has_its_text(tmp_path):
    with pytest.raises(tc.KernelError, match=re.escape(TEXT)):
        kernel_in(tmp_path, NAMES[0])[1](np.zeros(1, np.int32), 0, TEXT)


def call(kernel, n, name):
    def f(x):
        aliases = {"out_shape": x, "input_output_aliases": {0: 0}}
        return tc.call(x, n, kernel=kernel, grid=1, name=name, TEXT=TEXT + "\0", **aliases)

    return jax.jit(f)


@pytest.mark.parametrize("name", [TEXT, "a\0b", "", "../..", '"}> : () -> ()'], ids=range(5))
def test_the_name_of_a_call_under_jax(platform, name, tmp_path):
    x, f = np.zeros(1, np.int32), call(kernel_in(tmp_path, NAMES[0]), 7, name)
    assert f(x)[0] == 7
    reparsed = jax.extend.mlir.ir.Module.parse(
        f.lower(x).as_text(), jax.interpreters.mlir.make_ir_context()
    )
    assert str(reparsed).count("stablehlo.custom_call") == 1


def test_an_assertion_under_jax_has_its_text(tmp_path):
    with pytest.raises(Exception, match=re.escape(TEXT)):
        call(kernel_in(tmp_path, NAMES[0]), 0, TEXT)(np.zeros(1, np.int32)).block_until_ready()


def test_the_command_writes_text_into_mlir_that_parses(tmp_path):
    kernel_in(tmp_path, NAMES[0])
    words = "-s", "*i32[1],i32=7", "-g", "1", "-D", f"TEXT={TEXT!r}", "--emit", "stablehlo"
    module = run(built("tilecall"), "compile", tmp_path / FILE, *words).stdout
    parsed = jax.extend.mlir.ir.Module.parse(module, jax.interpreters.mlir.make_ir_context())
    (function,) = parsed.body.operations
    config = function.entry_block.operations[0].attributes["backend_config"]
    description = json.loads(config["description"].value)
    (kernel,) = description["kernels"]
    prints = [inst for inst in kernel["blocks"][0]["insts"] if inst["op"] == "print"]
    assert (kernel["name"], prints[0]["attrs"]["prefix"]) == (NAMES[0], TEXT)


@pytest.mark.parametrize("name", [NAMES[0], NAMES[-1]], ids=["script", "long"])
def test_files_have_plain_names(name, tmp_path):
    kernel_in(tmp_path, name)
    folder = tmp_path / "written"
    script = (
        "import runpy, sys, numpy\n"
        "kernel = runpy.run_path(sys.argv[1])[sys.argv[2]]\n"
        "kernel.warmup(numpy.zeros(1, 'i'), 7, '../x', grid=(1,), target='sm_90')"
    )
    settings = {"TILECALL_CACHE_SIZE": "1M", "TILECALL_CACHE_DIR": folder / "cache"}
    env = {**os.environ, **settings, "TILECALL_DUMP_DIR": folder / "dumps"}
    run(sys.executable, "-c", script, tmp_path / FILE, name, env=env)
    files = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    assert {path.parts[0] for path in files} == {"cache", "dumps"}
    assert all(re.fullmatch(r"[\w./-]{1,200}", str(path), re.ASCII) for path in files)
