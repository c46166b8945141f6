"""One vector register as a Numba type.

LLVM does not keep a block of accumulators in registers by itself, so the kernels name them.
Offsets count elements from the start of a contiguous array, and are not checked.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.core.datamodel import models
from numba.extending import intrinsic, register_model

REGISTER_BYTES = (
    64 if "+avx512f" in (config.CPU_FEATURES or codegen.get_host_cpu_features()) else 32
)
I32, INTP = ir.IntType(32), cgutils.intp_t


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = 8 * REGISTER_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, lanes)(None))


@intrinsic
def lanes_of(_: Any, array: Any) -> Any:
    """How many of its elements fill a vector. Unlike `itemsize`, the compiler knows it."""
    return types.intp(array), lambda *_: INTP(Vector(array.dtype).lanes)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The vector that starts at `offset`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        address = _address(context, builder, array, *args)
        return builder.load(builder.bitcast(address, pointer), align=1)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def broadcast(_: Any, array: Any, offset: Any) -> Any:
    """The element at `offset`, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = builder.load(_address(context, builder, array, *args))
        return _repeat(builder, element, signature.return_type.lanes)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any, count: Any) -> Any:
    """Write the first `count` lanes at `offset`, as integers if the array holds those."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address, value = _address(context, builder, array, *args[:2]), args[2]
        if isinstance(array.dtype, types.Integer):
            value = builder.fptosi(value, ir.VectorType(address.type.pointee, vector.lanes))
        limit = _repeat(builder, builder.trunc(args[3], I32), vector.lanes)
        mask = builder.icmp_signed("<", limit.type(list(map(I32, range(vector.lanes)))), limit)
        operands = [value, builder.bitcast(address, value.type.as_pointer()), I32(1), mask]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        name = f"llvm.masked.store.v{vector.lanes}{value.type.element.intrinsic_name}.p0"
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)

    return types.void(array, types.intp, vector, types.intp), emit


@intrinsic
def copy(_: Any, to: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    """Neighbouring elements, by the C library."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        target = _address(context, builder, to, *args[:2])
        origin = _address(context, builder, source, *args[2:4])
        cgutils.raw_memcpy(builder, target, origin, args[4], to.dtype.bitwidth // 8)

    return types.void(to, types.intp, source, types.intp, types.intp), emit


def _add_product(builder: Any, total: Any, left: Any, right: Any) -> Any:
    return builder.fadd(total, builder.fmul(left, right, flags=["contract"]), flags=["contract"])


@intrinsic
def add_product(_: Any, total: Any, left: Any, right: Any) -> Any:
    """total + left * right, fused where the processor can."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return _add_product(builder, *args)

    return total(total, left, right), emit


@intrinsic
def if_greater(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then` where left > right or either is NaN."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_unordered(">", args[0], args[1]), args[2], args[3])

    return then(left, right, then, otherwise), emit


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.fadd(*args)

    return left(left, right), emit


@intrinsic
def subtract(_: Any, left: Any, right: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.fsub(*args)

    return left(left, right), emit


@intrinsic
def where_marked(_: Any, marks: Any, offset: Any, mark: Any, vector: Any) -> Any:
    """The lanes whose byte, from `offset` on, is `mark`. The others are zero."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        wanted = _repeat(builder, args[2], vector.lanes)
        address = _address(context, builder, marks, *args[:2])
        found = builder.load(builder.bitcast(address, wanted.type.as_pointer()), align=1)
        return builder.select(
            builder.icmp_unsigned("==", found, wanted), args[3], args[3].type(None)
        )

    return vector(marks, types.intp, types.uint8, vector), emit


class _Grid:
    """Addresses in an array, given its data and a tuple of a start and each axis's step."""

    def __init__(self, builder: Any, vector: Any, data: Any, place: Any) -> None:
        start, *self._steps = cgutils.unpack_tuple(builder, place)
        self._builder, self._vector, self._start = builder, vector, builder.gep(data, [start])

    def element(self, *indices: Any) -> Any:
        address = self._start
        for step, index in zip(self._steps, indices, strict=True):
            count = step.type(index) if isinstance(index, int) else index
            address = self._builder.gep(address, [self._builder.mul(step, count)])
        return address

    def _pointer(self, *indices: Any) -> Any:
        return self._builder.bitcast(self.element(*indices), self._vector.as_pointer())

    def load(self, *indices: Any) -> Any:
        return self._builder.load(self._pointer(*indices), align=1)

    def store(self, value: Any, *indices: Any, adds: bool) -> None:
        value = self._builder.fadd(value, self.load(*indices)) if adds else value
        self._builder.store(value, self._pointer(*indices), align=1)


def _data(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """The arguments, with each array's data in its place."""
    return [
        _address(context, builder, kind, arg, INTP(0)) if isinstance(kind, types.Array) else arg
        for kind, arg in zip(signature.args, args, strict=True)
    ]


def _call_new_function(builder: Any, args: list[Any]) -> Any:
    """Returns the builder of its body. LLVM is slow to compile many addresses inside loops."""
    kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
    function = ir.Function(builder.module, kind, builder.module.get_unique_name("apart"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder.call(function, args)
    return ir.IRBuilder(function.append_basic_block())


def _place(axes: int) -> Any:
    return types.UniTuple(types.intp, 1 + axes)


def _weighted_sum(builder: Any, vectors: list[Any], factors: Any) -> Any:
    """Zeros cost nothing, and neither does a one, which goes first."""
    terms = [(float(f), vector) for f, vector in zip(factors, vectors, strict=True) if f]
    (factor, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = builder.fmul(total, total.type(factor))
    for factor, vector in others:
        total = _add_product(builder, total, vector, vector.type(factor))
    return total


def sandwich(matrix: Any, adds: bool = False) -> Any:
    """A function that writes, or adds, `matrix @ square @ matrix.T` for a square of vectors.

    A place is (start, step of a row, step of a column).
    """

    @intrinsic
    def transform(_: Any, to: Any, to_place: Any, source: Any, place: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            builder = _call_new_function(builder, _data(context, builder, signature, args))
            vector, args = context.get_value_type(Vector(to.dtype)), builder.function.args
            result, square = _Grid(builder, vector, *args[:2]), _Grid(builder, vector, *args[2:])
            side, combine, columns = range(matrix.shape[1]), partial(_weighted_sum, builder), []
            for column in side:
                vectors = [square.load(row, column) for row in side]
                columns.append([combine(vectors, factors) for factors in matrix])
            for row, across in enumerate(zip(*columns, strict=True)):
                for column, factors in enumerate(matrix):
                    result.store(combine(list(across), factors), row, column, adds=adds)
            builder.ret_void()

        return types.void(to, _place(2), source, _place(2)), emit

    return transform


def block_product(rows: int, columns: int, adds: bool = False) -> Any:
    """A function that writes, or adds, a matrix product's block of `rows` by `columns` vectors.

    The sum runs over two axes, whose lengths are `depth`. A place is a start and steps: of a row
    and a column for the result, of a row and both axes on the left, which is read an element at a
    time, and of a column and both axes on the right.
    """
    cells = [(row, column) for row in range(rows) for column in range(columns)]

    @intrinsic
    def multiply(
        _: Any, to: Any, at: Any, left: Any, left_at: Any, right: Any, right_at: Any, depth: Any
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            vector = context.get_value_type(Vector(to.dtype))
            args = _data(context, builder, signature, args)
            result, a, b = (_Grid(builder, vector, *args[i : i + 2]) for i in (0, 2, 4))
            sums = {cell: cgutils.alloca_once_value(builder, vector(None)) for cell in cells}
            with cgutils.loop_nest(builder, cgutils.unpack_tuple(builder, args[6]), INTP) as term:
                vectors = [b.load(column, *term) for column in range(columns)]
                for (row, column), total in sums.items():
                    factor = _repeat(builder, builder.load(a.element(row, *term)), vector.count)
                    builder.store(
                        _add_product(builder, builder.load(total), factor, vectors[column]), total
                    )
            for cell, total in sums.items():
                result.store(builder.load(total), *cell, adds=adds)

        return types.void(to, _place(2), to, _place(3), to, _place(3), _place(1)), emit

    return multiply
