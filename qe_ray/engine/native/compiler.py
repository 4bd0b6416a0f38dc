"""Compiles a kernel on its first call, keeps its machine code on disk, and runs it on torch's own threads.

A second pool of threads would fight torch's for the cores, since those spin between two products.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from llvmlite import binding, ir
from torch import Tensor

from qe_ray.cache import cache_path, read_cached, write_cached
from qe_ray.engine.native.language import ELEMENTS, INTEGER, LANES, Code, Pointer, Value, Variable

Argument = Tensor | int | None

# A call is an array of 64-bit numbers: these six, then the kernel's arguments.
_NEXT_TASK, _NEXT_THREAD, _TASKS, _THREADS, _SCRATCH, _SCRATCH_SIZE, _ARGUMENTS = range(7)

_FORMAT = 1  # of the cached machine code; rises with any change to LLVM's options

_compiling = threading.Lock()


@cache
def features() -> dict[str, bool]:
    """The processor's instruction sets, within the limit that ATEN_CPU_CAPABILITY sets for torch."""
    present = dict(binding.get_host_cpu_features())
    if not present.get("avx2"):
        raise NotImplementedError("The native kernels are tuned and tested for x86 processors with AVX2.")
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        present |= {name: False for name in present if name.startswith(("avx512", "avx10", "amx"))}
    return present


@cache
def _run_on_threads() -> Callable[..., None]:
    """OpenMP's entry point, from whichever runtime torch was linked with."""
    function = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    function.argtypes, function.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return function


class Kernel:
    """Decorates `function(code, *arguments, **constants)`, which writes the code for one task.

    Tensors reach it as pointers and integers as values. It is compiled once for each set of dtypes and constants.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._compiled: dict[tuple[Any, ...], tuple[int, binding.ExecutionEngine]] = {}

    def __call__(self, tasks: int, *arguments: Argument, scratch: int = 0, **constants: Any) -> None:
        """Each thread takes the next task until none is left. `scratch` is the number of floats that one needs."""
        kinds: list[Any] = []
        numbers = []
        for argument in arguments:
            if isinstance(argument, Tensor):
                if not (argument.is_cpu and argument.is_contiguous()):
                    raise ValueError("A native kernel takes contiguous tensors on the CPU.")
                kinds.append(argument.dtype)
                numbers.append(argument.data_ptr())
            else:
                kinds.append(None if argument is None else int)
                numbers.append(argument or 0)
        key = (*kinds, *constants.items())
        with _compiling:  # a second thread must not replace code that the first is running
            if key not in self._compiled:
                self._compiled[key] = _compile(self._write(kinds, constants))
        threads = torch.get_num_threads()
        space = torch.empty(threads, scratch + -scratch % LANES, dtype=torch.float32)
        numbers = [0, 0, tasks, threads, space.data_ptr(), space.shape[1], *numbers]
        _run_on_threads()(self._compiled[key][0], (ctypes.c_int64 * len(numbers))(*numbers), threads, 0)

    def _write(self, kinds: list[Any], constants: dict[str, Any]) -> ir.Module:
        module = ir.Module()
        worker = ir.Function(module, ir.FunctionType(ir.VoidType(), [INTEGER.as_pointer()]), "worker")
        builder = ir.IRBuilder(worker.append_basic_block())
        code = Code(builder)
        call = Pointer(code, worker.args[0], torch.int64)

        def read(slot: int, kind: Any) -> Any:
            if kind is None:
                return None
            number = call.item(slot).ir
            if kind is int:
                return Value(code, number)
            return Pointer(code, builder.inttoptr(number, ELEMENTS[kind].as_pointer()), kind)

        def take(slot: int) -> Value:
            return Value(code, builder.atomic_rmw("add", (call + slot).address, INTEGER(1), "monotonic"))

        arguments = [read(slot, kind) for slot, kind in enumerate(kinds, _ARGUMENTS)]
        code.threads = read(_THREADS, int)
        code.scratch = read(_SCRATCH, torch.float32) + take(_NEXT_THREAD) * read(_SCRATCH_SIZE, int)
        task, tasks = Variable(take(_NEXT_TASK)), read(_TASKS, int)
        for _ in code.repeat(lambda: task.value < tasks):
            code.task = task.value
            self._function(code, *arguments, **constants)
            task.value = take(_NEXT_TASK)
        builder.ret_void()
        return module


def _compile(written: ir.Module) -> tuple[int, binding.ExecutionEngine]:
    """The code's address, and the object that keeps it in memory."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    switches = ",".join(("+" if present else "-") + name for name, present in features().items())
    machine = binding.Target.from_default_triple().create_target_machine(features=switches, jit=True)
    source = str(written)
    path = cache_path("kernels", (_FORMAT, source, machine.triple, switches, binding.llvm_version_info))
    machine_code: memoryview | bytes | None = read_cached(path, mapped=False)
    if machine_code is None:
        machine_code = _machine_code(source, machine)
        write_cached(path, [machine_code])
    engine = binding.create_mcjit_compiler(_parsed(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(bytes(machine_code)))
    engine.finalize_object()
    return engine.get_function_address("worker"), engine


def _machine_code(source: str, machine: binding.TargetMachine) -> bytes:
    module = _parsed(source)
    module.verify()
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _parsed(source: str) -> binding.ModuleRef:
    return binding.parse_assembly(source, binding.create_context())  # numba shares the global context
