"""The few words that kernels are written in: numbers, vectors of 16 floats, pointers, variables and loops.

A kernel's Python function runs once, to write its machine code. Arithmetic on a `Value` adds an instruction,
`for i in code.range(n)` adds a loop, and an ordinary Python loop repeats its body in the code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from llvmlite import ir

LANES = 16  # LLVM splits a vector over several registers where they are narrower

INTEGER, WORD, FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
FLOATS, WORDS = ir.VectorType(FLOAT, LANES), ir.VectorType(WORD, LANES)
BYTES, HALVES = ir.VectorType(ir.IntType(8), 4 * LANES), ir.VectorType(ir.IntType(16), 2 * LANES)
ELEMENTS = {
    torch.float32: FLOAT,
    torch.float16: ir.HalfType(),
    torch.bfloat16: ir.IntType(16),
    torch.int32: WORD,
    torch.int16: ir.IntType(16),
    torch.int8: ir.IntType(8),
    torch.uint8: ir.IntType(8),
}


def require_whole_vectors(*widths: int) -> None:
    if any(width % LANES for width in widths):
        raise NotImplementedError(f"The native kernels take widths that are multiples of {LANES}, not {widths}.")


def _operator(on_integers: str, on_floats: str, swapped: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Value | float) -> Value:
        left, right = (self.like(other), self) if swapped else (self, self.like(other))
        if self.is_float:  # "contract" lets a product and a sum become one instruction
            return self.emit(on_floats, left.ir, right.ir, flags=["contract"])
        return self.emit(on_integers, left.ir, right.ir)

    return apply


class Value:
    """A number or a vector that will exist when the kernel runs."""

    def __init__(self, code: Code, value: ir.Value) -> None:
        self.code, self.ir = code, value

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", swapped=True)
    __floordiv__, __mod__ = _operator("udiv", ""), _operator("urem", "")
    __lshift__, __rshift__, __and__ = _operator("shl", ""), _operator("lshr", ""), _operator("and_", "")

    @property
    def is_float(self) -> bool:
        return self.ir.type in (FLOAT, FLOATS)

    def emit(self, instruction: str, *operands: Any, **options: Any) -> Value:
        return Value(self.code, getattr(self.code.builder, instruction)(*operands, **options))

    def like(self, other: Value | float) -> Value:
        """A Python number becomes a constant of this value's type."""
        return other if isinstance(other, Value) else self.code.constant(other, self.ir.type)

    def __lt__(self, other: Value | float) -> Value:
        return self.emit("fcmp_ordered" if self.is_float else "icmp_signed", "<", self.ir, self.like(other).ir)

    def equals(self, integer: int) -> Value:
        return self.emit("icmp_signed", "==", self.ir, self.like(integer).ir)

    def choose(self, if_true: Value, if_false: Value | float) -> Value:
        return self.emit("select", self.ir, if_true.ir, if_true.like(if_false).ir)

    def at_most(self, limit: Value | float) -> Value:
        return (self.like(limit) < self).choose(self.like(limit), self)

    def at_least(self, limit: Value | float) -> Value:
        return (self < limit).choose(self.like(limit), self)

    def __abs__(self) -> Value:
        return self.code.intrinsic("llvm.fabs.v16f32", FLOATS, self)

    def sqrt(self) -> Value:
        return self.code.intrinsic("llvm.sqrt.v16f32", FLOATS, self)

    def to_floats(self) -> Value:
        return self.emit("sitofp", self.ir, FLOATS)

    def dot_halves(self, other: Value) -> Value:
        """Multiplies the 16-bit halves of two vectors of words, and adds each word's two products.

        LLVM recognises this as one instruction, vpmaddwd, at whatever width the processor has.
        """
        wide = ir.VectorType(WORD, 2 * LANES)
        left, right = (self.emit("sext", value.viewed_as(HALVES).ir, wide) for value in (self, other))
        products = left * right
        return products.shuffled(range(0, 2 * LANES, 2)) + products.shuffled(range(1, 2 * LANES, 2))

    def dot_bytes(self, signed: Value) -> Value:
        """Multiplies the unsigned bytes of this vector by those of `signed`, and adds neighbours in 16 bits."""
        results, half_of_halves = [], ir.VectorType(HALVES.element, LANES)
        for half in (range(2 * LANES), range(2 * LANES, 4 * LANES)):
            operands = (value.viewed_as(BYTES).shuffled(half) for value in (self, signed))
            results.append(self.code.intrinsic("llvm.x86.avx2.pmadd.ub.sw", half_of_halves, *operands))
        return results[0].shuffled(range(2 * LANES), results[1])

    def viewed_as(self, kind: ir.Type) -> Value:
        return self.emit("bitcast", self.ir, kind)

    def shuffled(self, lanes: Sequence[int], second: Value | None = None) -> Value:
        """Picks lanes of this vector. Those of `second` are numbered on from them."""
        mask = ir.Constant(ir.VectorType(WORD, len(lanes)), list(lanes))
        return self.emit("shuffle_vector", self.ir, (second or self).ir, mask)

    def spread(self) -> Value:
        """A vector with this number in every lane."""
        empty = ir.Constant(ir.VectorType(self.ir.type, LANES), ir.Undefined)
        return self.emit("insert_element", empty, self.ir, WORD(0)).shuffled([0] * LANES)

    def across(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combines all lanes, and gives the result in every lane."""
        result = self
        for distance in (8, 4, 2, 1):
            result = combine(result, result.shuffled([lane ^ distance for lane in range(LANES)]))
        return result


class Pointer:
    """A place in a tensor. Indexing reads or writes the 16 elements from there on. Floats read as float32."""

    def __init__(self, code: Code, address: ir.Value, dtype: torch.dtype) -> None:
        self.code, self.address, self.dtype = code, address, dtype

    def __add__(self, offset: Value | int) -> Pointer:
        steps = self.code.integer(offset).ir
        return Pointer(self.code, self.code.builder.gep(self.address, [steps]), self.dtype)

    def viewed_as(self, dtype: torch.dtype) -> Pointer:
        return Pointer(self.code, self.code.builder.bitcast(self.address, ELEMENTS[dtype].as_pointer()), dtype)

    def item(self, index: Value | int) -> Value:
        """One element."""
        return Value(self.code, self.code.builder.load((self + index).address))

    def prefetch(self, index: Value | int) -> None:
        """Asks for an element to be brought into the second-level cache. It may lie outside the tensor."""
        address = self.code.builder.bitcast((self + index).address, ir.IntType(8).as_pointer())
        for_reading, level, is_data = (self.code.constant(number, WORD) for number in (0, 2, 1))
        self.code.intrinsic("llvm.prefetch.p0", ir.VoidType(), Value(self.code, address), for_reading, level, is_data)

    def set_item(self, index: Value | int, vector: Value) -> None:
        """Writes one element, from the vector's first lane."""
        self.code.builder.store(self.code.builder.extract_element(vector.ir, WORD(0)), (self + index).address)

    def __getitem__(self, index: Value | int) -> Value:
        vector = Value(self.code, self.code.builder.load(self._vector_at(index), align=1))
        if self.dtype == torch.bfloat16:
            return (vector.emit("zext", vector.ir, WORDS) << 16).viewed_as(FLOATS)
        if self.dtype == torch.float16:
            return vector.emit("fpext", vector.ir, FLOATS)
        return vector

    def __setitem__(self, index: Value | int, vector: Value) -> None:
        if self.dtype == torch.bfloat16:  # the upper half of a float, rounded to the nearest even
            bits = vector.viewed_as(WORDS)
            vector = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        target = self._vector_at(index)
        narrow = self.code.builder.fptrunc if vector.is_float else self.code.builder.trunc
        self.code.builder.store(narrow(vector.ir, target.type.pointee), target, align=1)

    def _vector_at(self, index: Value | int) -> ir.Value:
        vector = ir.VectorType(ELEMENTS[self.dtype], LANES)
        return self.code.builder.bitcast((self + index).address, vector.as_pointer())


class Variable:
    """A value that changes in a loop. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._code = initial.code
        with self._code.builder.goto_entry_block():
            self._place = self._code.builder.alloca(initial.ir.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.builder.load(self._place))

    @value.setter
    def value(self, new: Value) -> None:
        self._code.builder.store(new.ir, self._place)


class Code:
    """The kernel that is being written."""

    task: Value  # the number of the task at hand
    threads: Value  # how many share the tasks
    scratch: Pointer  # floats that belong to this thread

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def constant(self, number: Any, kind: ir.Type = FLOATS) -> Value:
        """One number for all lanes, or a list with one for each."""
        return Value(self, ir.Constant(kind, number))

    def integer(self, number: Value | int) -> Value:
        if not isinstance(number, Value):
            return self.constant(number, INTEGER)
        return number.emit("sext", number.ir, INTEGER)

    def in_each_lane(self, integer: Value) -> Value:
        return integer.emit("trunc", integer.ir, WORD).spread()

    def lanes_below(self, count: Value) -> Value:
        """True in the first `count` lanes."""
        return self.constant(list(range(LANES)), WORDS) < self.in_each_lane(count)

    def intrinsic(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        module = self.builder.module
        signature = ir.FunctionType(result, [argument.ir.type for argument in arguments])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return Value(self, self.builder.call(function, [argument.ir for argument in arguments]))

    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """`for _ in code.repeat(condition)` is a while loop."""
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().ir, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    def range(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        counter = Variable(self.integer(start))
        for _ in self.repeat(lambda: counter.value < self.integer(stop)):
            yield counter.value
            counter.value += step
