"""`triton.knobs` itself. Callers replace its groups, so read them as attributes of the module."""

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, Self

from .. import _native
from .._kernels.kernel import Named
from ._settings import Class, Flag, FromEnvironment, Integer, Setting
from ._settings import HookChain as HookChain

Hook = Callable[..., Any] | None


def _set_variable(key: str, text: str | None) -> None:
    if text is None:
        os.environ.pop(key, None)
    else:
        os.environ[key] = text


class Group:
    """Some settings. An assigned value is kept in the instance, where it hides the setting."""

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, FromEnvironment):
            return delattr(self, name)
        vars(self)[name], setting = value, self.knob_descriptors.get(name)
        # Child processes learn of it through the environment.
        if setting and propagate_env and isinstance(value, int | str | None):
            text = str(int(value)) if isinstance(value, int) else value
            _set_variable(setting.key, text)

    def __delattr__(self, name: str) -> None:
        vars(self).pop(name, None)

    @property
    def knob_descriptors(self) -> dict[str, Setting]:
        return {name: it for name, it in vars(type(self)).items() if isinstance(it, Setting)}

    @property
    def knobs(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.knob_descriptors}

    def copy(self) -> Self:
        twin = type(self)()
        vars(twin).update(vars(self))
        return twin

    def reset(self) -> Self:
        for name in self.knob_descriptors:
            delattr(self, name)
        return self

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Undoes what is done inside to the settings and their variables."""
        variables = {it.key: os.environ.get(it.key) for it in self.knob_descriptors.values()}
        assigned = dict(vars(self))
        try:
            yield
        finally:
            vars(self).clear()
            vars(self).update(assigned)
            for key, text in variables.items():
                _set_variable(key, text)


# Triton's names, for those who define settings of their own.
base_knobs, env_bool, env_class, env_int, Env = Group, Flag, Class, Integer, FromEnvironment
env_base = env_str = env_opt_str = env_str_callable_default = Setting
env_opt_bool = functools.partial(Flag, default=None)
env = FromEnvironment()
propagate_env = True


class CompileTimes(NamedTuple):
    """In microseconds."""

    ir_initialization: int
    lowering_stages: list[tuple[str, int]]
    store_results: int

    @property
    def total_lowering(self) -> int:
        return sum(time for _, time in self.lowering_stages)

    @property
    def total(self) -> int:
        return self.ir_initialization + self.total_lowering + self.store_results


class NvidiaTool(NamedTuple):
    path: str
    version: str


def _find_tool(name: str, given: str | None) -> NvidiaTool:
    """tilecall bundles none of NVIDIA's programs, and runs none that these settings name."""
    import subprocess
    import sys

    packaged = (f"{folder}/nvidia/{it}/bin" for folder in sys.path for it in ("cu13", "cuda_nvcc"))
    folders = os.pathsep.join([*packaged, *os.get_exec_path(), "/usr/local/cuda/bin"])
    for path in filter(None, [given and shutil.which(given), shutil.which(name, path=folders)]):
        said = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        if release := re.search(r"release (\d+\.\d+)", said):
            return NvidiaTool(path, release[1])
    raise RuntimeError(f"Cannot find {name}")


class env_nvidia_tool(Setting):
    """Is assigned a path, and reads as a tool."""

    def __init__(self, name: str) -> None:
        super().__init__(f"TRITON_{name.upper().replace('-', '_')}_PATH")
        self._program = name.partition("-")[0]

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, group: object, path: str) -> None:
        vars(group)[self._name] = path

    def __get__(self, group: object = None, owner: type | None = None) -> NvidiaTool:
        return _find_tool(self._program, vars(group).get(self._name) or super().__get__())


class autotuning_knobs(Group):
    cache = Flag("TRITON_CACHE_AUTOTUNING")
    print = Flag("TRITON_PRINT_AUTOTUNING")
    listener: Hook = None


class build_knobs(Group):
    cc = Setting("CC")
    cudacrt_path = Setting("TRITON_CUDACRT_PATH")
    cudart_path = Setting("TRITON_CUDART_PATH")
    impl: Hook = None

    @property
    def backend_dirs(self) -> set[str]:
        return {self.cudacrt_path, self.cudart_path} - {None}


class cache_knobs(Group):
    home_dir = Setting("TRITON_HOME", os.path.expanduser("~/"))
    dir = Setting("TRITON_CACHE_DIR", lambda: cache.get_triton_dir("cache"))
    dump_dir = Setting("TRITON_DUMP_DIR", lambda: cache.get_triton_dir("dump"))
    override_dir = Setting("TRITON_OVERRIDE_DIR", lambda: cache.get_triton_dir("override"))
    manager_class = Class("TRITON_CACHE_MANAGER", "CacheManager")
    remote_manager_class = Class("TRITON_REMOTE_CACHE_BACKEND", "RemoteCacheBackend")

    def get_triton_dir(self, dirname: str) -> str:
        return os.path.join(self.home_dir, ".triton", dirname)


class compilation_knobs(Group):
    allow_non_constexpr_globals = Flag("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS")
    always_compile = Flag("TRITON_ALWAYS_COMPILE")
    disable_line_info = Flag("TRITON_DISABLE_LINE_INFO")
    dump_ir = Flag("TRITON_KERNEL_DUMP")
    dump_ir_extract_di_local_variables = Flag("LLVM_EXTRACT_DI_LOCAL_VARIABLES")
    enable_asan = Flag("TRITON_ENABLE_ASAN")
    fpsan_homomorphic_casts = Flag("TRITON_FPSAN_HOMOMORPHIC_CASTS")
    front_end_debugging = Flag("TRITON_FRONT_END_DEBUGGING")
    instrumentation_mode = Setting("TRITON_INSTRUMENTATION_MODE", "")
    override = Flag("TRITON_KERNEL_OVERRIDE")
    store_binary_only = Flag("TRITON_STORE_BINARY_ONLY")
    use_ir_loc = Setting("USE_IR_LOC")
    listener: Hook = None


class language_knobs(Group):
    default_fp_fusion = Flag("TRITON_DEFAULT_FP_FUSION", True)
    force_disable_fp_fusion = Flag("TRITON_FORCE_DISABLE_FP_FUSION")
    fp32_default = Setting("TRITON_F32_DEFAULT")

    def fp_fusion_enabled(self, requested: bool | None) -> bool:
        wanted = self.default_fp_fusion if requested is None else requested
        return bool(wanted and not self.force_disable_fp_fusion)


class nvidia_knobs(Group):
    cuobjdump = env_nvidia_tool("cuobjdump")
    nvdisasm = env_nvidia_tool("nvdisasm")
    ptxas = env_nvidia_tool("ptxas")
    ptxas_blackwell = env_nvidia_tool("ptxas-blackwell")
    disable_ptxas_opt = Flag("DISABLE_PTXAS_OPT")
    dump_nvptx = Flag("NVPTX_ENABLE_DUMP")
    dump_ptxas_log = Flag("TRITON_DUMP_PTXAS_LOG")
    libcuda_path = Setting("TRITON_LIBCUDA_PATH")
    libdevice_path = Setting("TRITON_LIBDEVICE_PATH")
    mock_ptx_version = Setting("TRITON_MOCK_PTX_VERSION")
    ptxas_options = Setting("PTXAS_OPTIONS")


class runtime_knobs(Group):
    debug = Flag("TRITON_DEBUG")
    interpret = Flag("TRITON_INTERPRET")
    override_arch = Setting("TRITON_OVERRIDE_ARCH")
    launch_enter_hook, launch_exit_hook = HookChain(), HookChain(reversed=True)
    kernel_load_start_hook, kernel_load_end_hook = HookChain(), HookChain(reversed=True)
    kernel_unload_hook = HookChain()
    add_stages_inspection_hook: Hook = None
    jit_cache_hook: Hook = None
    jit_post_compile_hook: Hook = None


# Libraries read and assign these on any GPU. They are for parts of Triton that tilecall lacks.
class amd_knobs(Group):
    dump_amdgcn = Flag("AMDGCN_ENABLE_DUMP")
    libhip_path = Setting("TRITON_LIBHIP_PATH")
    use_async_copy = Flag("TRITON_HIP_USE_ASYNC_COPY", None)
    use_block_pingpong = Flag("TRITON_HIP_USE_BLOCK_PINGPONG", None)
    use_buffer_atomics = Flag("AMDGCN_USE_BUFFER_ATOMICS", True)
    use_buffer_ops = Flag("AMDGCN_USE_BUFFER_OPS", True)
    use_in_thread_transpose = Flag("TRITON_HIP_USE_IN_THREAD_TRANSPOSE", None)


class proton_knobs(Group):
    disable = Flag("TRITON_PROTON_DISABLE")
    enable_nvtx = Flag("TRITON_ENABLE_NVTX", True)


class redis_knobs(Group):
    host = Setting("TRITON_REDIS_HOST", "localhost")
    key_format = Setting("TRITON_REDIS_KEY_FORMAT", "triton:{key}:{filename}")
    port = Integer("TRITON_REDIS_PORT", 6379)


cache: cache_knobs = cache_knobs()
amd, autotuning, build = amd_knobs(), autotuning_knobs(), build_knobs()
compilation, language, nvidia = compilation_knobs(), language_knobs(), nvidia_knobs()
proton, redis, runtime = proton_knobs(), redis_knobs(), runtime_knobs()


def refresh_knobs() -> None:
    """Has the two settings that Triton reads only once follow their variables again."""
    del runtime.debug, compilation.instrumentation_mode


_OPTION_VARIABLES = [
    setting.key
    for setting in (
        *language.knob_descriptors.values(),
        runtime.knob_descriptors["debug"],
        nvidia.knob_descriptors["ptxas_options"],
    )
]


def add_options(options: Named, parameters: Collection[str] = ()) -> None:
    """Gives a launch the options that the settings ask for."""
    # This is on every launch's path, where reading each setting would be slow.
    is_assigned = vars(runtime) or vars(language) or vars(nvidia)
    if not is_assigned and not any(map(_native.getenv, _OPTION_VARIABLES)):
        return
    if runtime.debug and "debug" not in parameters:
        options["debug"] = True
    if precision := language.fp32_default:
        options.setdefault("default_dot_input_precision", precision)
    if not language.fp_fusion_enabled(options.get("enable_fp_fusion")):
        options["enable_fp_fusion"] = False
    if flags := nvidia.ptxas_options:
        options.setdefault("ptx_options", flags)


def refuse_other_code() -> None:
    """Refuses the settings that have Triton run other code than a kernel's source gives."""
    asked = {
        "compilation.instrumentation_mode": compilation.instrumentation_mode,
        "compilation.override": compilation.override,
        "runtime.add_stages_inspection_hook": runtime.add_stages_inspection_hook,
        "runtime.override_arch": runtime.override_arch,
    }
    for name, value in asked.items():
        if value:
            raise NotImplementedError(f"`triton.knobs.{name}` is {value!r}, which is not supported")
