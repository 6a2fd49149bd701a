"""The `tilecall` command."""

import json
import os
import pty
import re
import shlex
import subprocess
import sys

import jax
import numpy as np
import pytest
from back_ends import CUDA
from native_build import ACCUMULATE, ROOT, built
from native_kernels import accumulate, add
from ptxas import assemble, find_ptxas

import tilecall as tc

ADD = "--kernel add --signature '*fp32,*fp32,*fp32,i32' -D BLOCK=1024"
WHOLE = "-k accumulate -s '*fp32[999],*fp32[999],*fp32[],i32=999,fp32=2' -g 'cdiv(n, BLOCK)'"
MATMUL_KERNEL = f"{ROOT}/benches/kernels/matmul.py -k matmul"
MATMUL = f"{MATMUL_KERNEL} -s '{'*fp16:16,' * 3}{'i32:16,' * 5}'"
MATMUL += " -D a_column=1 -D b_column=1"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILECALL_PTXAS", str(find_ptxas()))


def command(line, status=0):
    words = [built("tilecall"), *shlex.split(line)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done


def test_compile_writes_ptx_and_reports(tmp_path):
    done = command(f"compile {ACCUMULATE} {ADD} --target sm_90 --emit ptx")
    (tmp_path / "add.ptx").write_text(done.stdout)
    assemble(tmp_path / "add.ptx")
    assert ".target sm_90" in done.stdout
    assert re.search(r"128 threads, \d+ registers, 0 bytes of shared memory", done.stderr)
    assert done.stderr.startswith("tc_add(x_ptr: *fp32, y_ptr: *fp32, out_ptr: *fp32, n: i32)")


def test_gradient_shows_the_derived_kernels_and_what_they_cost():
    arrays = "*fp16[256,256]," * 3 + "i32=256," * 4 + "i32=1,i32=256,i32=1"
    line = f"compile {MATMUL_KERNEL} -s '{arrays}' -D BM=64 -D BN=64 -D BK=32 --grid 16"
    both, one = (command(f"{line} {flag}").stdout for flag in ("--gradient", "--gradient=b"))
    assert "gradient of `a` is `a.gradient`" in both and "b.gradient" in both
    assert "Dot" in one and "Atomic" not in both and "a.gradient" not in one
    assert "`c` is no input of floats" in command(f"{line} --gradient=c", 1).stderr
    assert "needs --grid" in command(f"compile {ACCUMULATE} {ADD} --gradient", 1).stderr
    explained = command(f"{line.replace('compile', 'explain')} --gradient=b").stdout
    assert re.search(r"kernel `matmul_backward_2` on sm_90\n +160 threads", explained)

    loss = f"{ROOT}/benches/kernels/streaming.py -k cross_entropy -D BLOCK=64 --grid 4"
    done = command(f"compile {loss} -s '*fp32[4,200],*i32[4],*fp32[4],i32=200' --gradient")
    assert re.search(r"note: a tape of 16 bytes holds a result of .*streaming.py:\d+", done.stderr)


def test_the_gradient_of_a_wide_attention_fits_the_smaller_gpus():
    arrays = "*fp32[4,2048,128]," * 4 + "i32=2048,fp32=1"
    blocks = "-D CAUSAL=False -D D=128 -D BM=64 -D BN=32 --grid 32,4 --write-only out"
    line = f"{ROOT}/benches/kernels/attention.py -k attention -s '{arrays}' {blocks}"
    assert "attention_backward_2" in command(f"explain {line} --gradient=k,v -t sm_86").stdout


def test_code_relies_only_on_what_the_signature_promises():
    def ptx(signature, more=""):
        return command(f"compile {ACCUMULATE} -k add -s '{signature}' -D BLOCK=1024 {more}").stdout

    assert ".v4." not in ptx("*fp32,*fp32,*fp32,i32")
    assert ".v4." in ptx("*fp32:16,*fp32:16,*fp32:16,i32:16,constexpr")

    x, y, out = np.zeros((3, 4096), np.float32)
    launched = add.warmup(x, y, out, 4096, BLOCK=1024, grid=4, target="sm_90").asm["ptx"]
    assert ptx("*fp32[4096]," * 3 + "i32=4096", "--grid 4") == launched


def test_only_a_whole_launchs_ptx_takes_tensor_maps():
    def report(arguments, more):
        blocks = "-D a_column=1 -D b_column=1 -D BM=128 -D BN=128 -D BK=64"
        return command(f"compile {MATMUL_KERNEL} -s '{arguments}' {blocks} {more}").stderr

    whole = "*fp16[512,512]," * 3 + "i32=512," * 5
    assert "CUtensorMap" in report(whole, "--grid 16")
    assert "CUtensorMap" not in report(whole, "--grid 16 --emit cubin -o k.cubin")
    assert "CUtensorMap" not in report("*fp16:16," * 3 + "i32=512," * 5, "")


def test_only_a_chosen_target_reaches_a_call(tmp_path):
    (tmp_path / "k.py").write_text("""
import triton, triton.language as tl
@triton.jit
def k():
    tl.static_assert(not tl.target_info.cuda_capability_geq(9), "new")
    tl.static_assert(not tl.target_info.is_cuda(), "old")
""")
    command("compile k.py -g 1 -e call")
    assert "failed: old" in command("compile k.py -g 1 -e call -t sm_80", 1).stderr
    assert "failed: new" in command("compile k.py", 1).stderr


@pytest.mark.parametrize("target", ["sm_87", "sm_90a", "sm_100a"])
def test_a_cubin_is_for_the_gpu_that_was_named(target, tmp_path):
    command(f"compile {ACCUMULATE} {ADD} -t {target} -e cubin -o k.cubin")
    assert f"-arch {target} ".encode() in (tmp_path / "k.cubin").read_bytes()


def test_static_print_is_shown(tmp_path):
    text = (
        "import triton\n@triton.jit\ndef k(x):\n    triton.language.static_print('x is', x.dtype)"
    )
    (tmp_path / "k.py").write_text(text)
    assert command("check k.py -s '*fp16'").stderr == "x is pointer<fp16>\n"


def test_ptx_is_written_though_the_assembler_fails(monkeypatch):
    monkeypatch.setenv("TILECALL_PTXAS", "false")
    done = command(f"compile {ACCUMULATE} {ADD}")
    assert ".entry" in done.stdout and done.stderr.startswith("warning: false")
    command(f"compile {ACCUMULATE} {ADD} -e cubin -o k.cubin", 1)


def test_compile_emits_each_form(tmp_path):
    assert "ProgramId(0)" in command(f"compile {ACCUMULATE} {ADD} --emit ir").stdout
    assert "define ptx_kernel void @tc_add" in command(f"compile {ACCUMULATE} {ADD} -e llvm").stdout
    module = command(f"compile {ACCUMULATE} {WHOLE} --write-only total_ptr -e stablehlo")
    assert "stablehlo.custom_call @tilecall_tune(%in0, %in1)" in module.stdout
    assert module.stderr.endswith("-> (y_ptr: fp32[999], total_ptr: fp32[])\n")

    blocks = "-D BM=128 -D BN=128 -D BK=64 -D num_warps=8 -t sm_80"
    report = json.loads(command(f"compile {MATMUL} {blocks} -e cubin -o k.cubin --json").stdout)
    assert (tmp_path / "k.cubin").read_bytes().startswith(b"\x7fELF")
    assert (report["entry"], report["threads"], report["target"]) == ("tc_matmul", 256, "sm_80")
    assert report["registers"] >= 128 * 128 // 256 and report["shared_bytes"] >= 2 * 2 * 128 * 64


LANGUAGE = "import tilecall.language as tl"
NAMES = "from triton import jit as j, Config, autotune, heuristics"
CHANGES = {
    "crlf": {"\n": "\r\n"},
    "cr": {"\n": "\r"},
    "bom": {'"""K': '\ufeff"""K'},
    "tabs": {"    ": "\t"},
    "comments": {":\n": ":  # größer als 零 🙂\n"},
    "triton": {"tilecall as tc": "triton", "tc.": "triton."},
    "dotted": {LANGUAGE: "", "tl.": "tc.language."},
    "names": {"import tilecall as tc": NAMES, "tc.jit": "j", "tc.": ""},
    "star": {LANGUAGE: "from triton.language import *", "tl.": ""},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_file_reads_the_same_however_it_was_saved(change, tmp_path):
    text = ACCUMULATE.read_text()
    for old, new in CHANGES[change].items():
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "changed.py").write_bytes(text.encode())
    clean, changed = (command(f"compile {path} {WHOLE}") for path in (ACCUMULATE, "changed.py"))
    code = [re.sub(r"(?m)^\s*\.(loc|file)\s.*", "", done.stdout) for done in (clean, changed)]
    assert (code[1], changed.stderr) == (code[0], clean.stderr)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("compile absent.py", 1, "cannot read absent.py"),
        ("compile {}", 1, "has accumulate, add, product, scaled; choose with --kernel"),
        ("compile {} -k ad", 1, "the file has accumulate, add, product, scaled"),
        ("compile {} -k add -s i32", 1, "(x_ptr, y_ptr, out_ptr, n), and has 1"),
        ("compile {} -k add -s '*float'", 2, "`float` is not a type"),
        ("compile {} -k add -s '*fp32:8'", 2, "`:8` cannot follow `fp32`"),
        ("compile {} -k add -s '*i8,*i8,*i8,i32'", 1, "`BLOCK` has no value"),
        (f"compile {{}} {ADD} -D BLOCK=1000", 1, "native_kernels.py:27"),
        (f"compile {{}} {ADD} -D BLOCK=big", 1, "a string needs quotes"),
        (f"compile {{}} {ADD} -D debug=false", 1, "write `False`"),
        (f"compile {{}} {ADD} --target sm_70", 2, "unknown target `sm_70`"),
        (f"compile {{}} {ADD} --emit call", 1, "a call needs --grid"),
        (f"compile {{}} {ADD} -o absent/add.ptx", 1, "cannot write absent/add.ptx"),
        ("compile {} -k accumulate -s '*fp32,*fp32,*fp32,i32,fp32'", 1, "give it with -D EVEN="),
        (f"compile {{}} {ADD} --descriptor x_ptr=8", 1, "the signature needs its lengths"),
        (f"compile {{}} {WHOLE} --descriptor x_ptr:one=8", 1, "`zero` or `nan`"),
        ("check {} -k add -D BLOCK=3", 1, "--signature must have"),
        (f"tune {{}} {ADD}", 1, "tuning needs --grid"),
        (f"tune {{}} {WHOLE} -D BLOCK=128 --save w.json", 1, "no winner to write"),
        (f"tune {{}} {WHOLE} --device tpu", 1, "--device must be"),
        (f"tune {{}} {WHOLE} --data z=z.bin", 1, "must be an array's name"),
        (f"tune {{}} {WHOLE} --data x_ptr={ACCUMULATE}", 1, "and `x_ptr` takes 3996"),
        (f"tune {{}} {WHOLE} --device cpu -D EVEN=True", 1, "native_kernels.py:20"),
    ],
)
def test_a_mistake_is_named(line, status, message):
    done = command(line.format(ACCUMULATE), status)
    assert message in done.stderr and not done.stdout


def test_check_lists_kernels_and_what_it_could_not_evaluate(tmp_path):
    text = (
        ACCUMULATE.read_text() + "import torch\nDEVICE = torch.device()\nadd = torch.compile(add)"
    )
    (tmp_path / "k.py").write_text(text)
    listed = command("check k.py").stdout
    assert "  config: BLOCK=256, num_warps=4" in listed and "  heuristic: EVEN" in listed
    assert re.findall(r"not evaluated: (\w+): .*`torch`", listed) == ["DEVICE", "add", "torch"]


def test_the_remedies_of_check_can_be_followed(tmp_path, monkeypatch):
    (tmp_path / "k.py").write_text("""
import os, torch, triton
from library import tune
from sizes import BLOCK
WARPS = int(os.environ["WARPS"]) if torch.cuda.get_device_capability() >= (9, 0) else 1
@tune([triton.Config({"B": BLOCK * int(os.getenv("TIMES"))}, num_warps=WARPS)], key=[])
@triton.jit
def k(x, B: triton.language.constexpr): pass
""")
    monkeypatch.setenv("TIMES", "2")
    flags = []
    while not (verdict := check_as_json(flags)["kernels"][0])["loads"]:
        (problem,) = verdict["problems"]
        assert problem["flag"] in problem["remedy"] and len(flags) < 4
        assert problem["remedy"] in command(f"check k.py {' '.join(flags)}").stdout
        flags.append(problem["flag"].replace("VALUE", "8"))
    assert flags == [
        "--name tune=triton.autotune",
        "--name sizes.BLOCK=8",
        "--read-for sm_90",
        "--env WARPS=8",
    ]
    assert verdict["configs"] == [{"B": "16", "num_warps": "8", "num_stages": "3", "num_ctas": "1"}]

    (tmp_path / "stand_in.py").write_text("BLOCK = 32")
    others = f"{flags[0]} {flags[3]} --module sizes=stand_in.py --name TYPO=1 -s '*fp32' -t sm_80"
    done = command(f"check k.py {others} --json")
    assert json.loads(done.stdout)["configs"][0]["config"].startswith("B=64, num_warps=1,")
    assert done.stderr == "warning: `TYPO` is defined, and nothing asks for it\n"


def check_as_json(flags):
    return json.loads(command(f"check k.py --json {' '.join(flags)}").stdout)


def test_check_compiles_every_configuration():
    small, large = (f"-c 'BM={n}, BN={n}, BK={n}'" for n in (32, 256))
    first, second = command(f"check {MATMUL} {small} {large} -t sm_86").stdout.splitlines()
    assert "for sm_86: ok, 128 threads" in first and "bytes of shared memory and the GPU" in second
    assert "no configuration of `matmul` fits" in command(f"check {MATMUL} {large}", 1).stderr


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_tune_reports_every_candidate(device):
    report = json.loads(command(f"tune {ACCUMULATE} {WHOLE} --device {device} --json").stdout)
    assert [each["config"] for each in report["candidates"]] == list(map(str, accumulate.configs))
    assert report["winner"] == min(report["candidates"], key=lambda each: each["seconds"])["config"]
    assert (report["device"] == "cpu") == (device == "cpu")


def test_a_saved_winner_serves_python():
    table = command(f"tune {ACCUMULATE} {WHOLE} --device cpu --save winners.json").stdout
    assert len(table.splitlines()) == 3
    script = f"""
import sys, numpy as np, tilecall as tc
sys.path.insert(0, {str(ACCUMULATE.parent)!r})
from native_kernels import accumulate
tc.load_winners("winners.json")
x, y = np.ones((2, 999), np.float32)
accumulate[lambda args: tc.cdiv(999, args["BLOCK"])](x, y, np.zeros(1, np.float32), 999, 2.0)
print(tc.cache_info().compiles, accumulate.best_config)
"""
    compiles, config = subprocess.check_output([sys.executable, "-c", script], text=True).split(
        " ", 1
    )
    assert compiles == "1" and re.search(rf"\*.*{config.strip()}", table)


def test_a_long_tuning_shows_progress_on_a_terminal(tmp_path):
    (tmp_path / "slow.py").write_text("""
import triton, triton.language as tl
@triton.jit
def wait(x, STEP: tl.constexpr):
    while tl.load(x, volatile=True) == 0:
        pass
""")
    screen, terminal = pty.openpty()
    line = "tune slow.py -s '*i32[1]' -g 1 -c STEP=1 -c STEP=2 --device cpu"
    with subprocess.Popen([built("tilecall"), *shlex.split(line)], stderr=terminal) as tuning:
        os.close(terminal)
        try:
            assert re.search(rb"Tuning wait \[", os.read(screen, 1000))
        finally:
            tuning.kill()
            os.close(screen)


def test_cache_lists_and_clears(tmp_path, monkeypatch):
    monkeypatch.setenv("TILECALL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TILECALL_CACHE_SIZE")
    assert command("cache list").stdout.startswith("0 entries")
    command(f"tune {ACCUMULATE} {WHOLE} --device cpu")
    entries = json.loads(command("cache list --json").stdout)["entries"]
    assert sorted(each["kind"] for each in entries) == ["object", "object", "tuning"]
    assert command("cache list").stdout.count("accumulate for ") == 3

    (tmp_path / "cache/notes.txt").write_text("mine")
    assert command("cache clear").stdout.startswith("Deleted 3 entries")
    assert command("cache list").stdout.startswith("0 entries")
    assert (tmp_path / "cache/notes.txt").exists()


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_doctor(device, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    lines = command("doctor").stdout.splitlines()
    found = {line[:10].strip(): line[11:] for line in lines}
    assert found["cpu" if device == "cpu" else "gpu 0"].endswith("a test kernel ran")
    assert found["jax"].startswith(f"{jax.__version__} in ") and "CUDA" in found["driver"]
    assert found["libdevice"].endswith("libdevice.10.bc")


def test_the_package_offers_the_same_command():
    script = "import sys, tilecall._command; sys.exit(tilecall._command.main())"

    def from_python(line):
        words = [sys.executable, "-c", script, *shlex.split(line)]
        return subprocess.run(words, capture_output=True, text=True)

    line = f"compile {ACCUMULATE} {ADD}"
    assert from_python(line).stdout == command(line).stdout
    assert from_python("--version").stdout == f"tilecall {tc.__version__}\n"
    assert [from_python(line).returncode for line in ("check absent.py", "bake")] == [1, 2]


def test_explain_shows_remarks_against_the_source_with_what_the_code_takes():
    report = command(f"explain {ACCUMULATE} {ADD} --target sm_90").stdout
    assert re.search(r"128 threads, \d+ registers, 0 bytes of spills, 0 bytes of shared", report)
    assert "programs per multiprocessor: 16\n" in report
    assert re.search(
        r"\.py:\d+: .*tl\.load.*\n  this load moves 4 bytes.*\n    why: .*\n    fix:", report
    )

    aligned = "-k add -s '*fp32:16,*fp32:16,*fp32:16,i32:16' -D BLOCK=1024"
    (found,) = json.loads(command(f"explain {ACCUMULATE} {aligned} --json").stdout)
    assert (found["remarks"], found["spilled_bytes"]) == ([], 0)


def test_compile_shows_the_schedule():
    sizes = "-D BM=64 -D BN=64 -D BK=64"
    assert "= issue " in command(f"compile {MATMUL} {sizes} --emit schedule").stdout
