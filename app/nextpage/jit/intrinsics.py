"""The compiled forms of the functions in `nextpage.jit` that numba cannot derive from Python, as LLVM IR."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, overload, type_callable

from nextpage.jit import multiply_sparse, prefetch


@type_callable(prefetch)  # type: ignore[untyped-decorator]
def _type_prefetch(_: Any) -> Any:
    return lambda array, index: types.none


@lower_builtin(prefetch, types.Array, types.Integer)  # type: ignore[untyped-decorator]
def _lower_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    address = builder.bitcast(builder.gep(array.data, [arguments[1]]), cgutils.voidptr_t)
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    read_access, max_locality, data_cache = map(cgutils.int32_t, (0, 3, 1))
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [address, read_access, max_locality, data_cache])
    return context.get_dummy_value()


@overload(multiply_sparse, prefer_literal=True, jit_options={"fastmath": False, "_nrt": False})  # type: ignore[untyped-decorator]
def _overload_multiply_sparse(
    inputs: Any, weights: Any, output: Any, input_count: Any, output_count: Any
) -> Any:
    def call_intrinsic(inputs: Any, weights: Any, output: Any, input_count: Any, output_count: Any) -> None:
        _multiply_sparse(inputs, weights, output, input_count, output_count)

    return call_intrinsic if isinstance(input_count, types.IntegerLiteral) else None


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _multiply_sparse(
    _: Any, inputs: Any, weights: Any, output: Any, input_count: Any, output_count: Any
) -> Any:
    input_count_value, output_count_value = input_count.literal_value, output_count.literal_value

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        input_data, weight_data, output_data = (
            context.make_array(signature.args[index])(context, builder, arguments[index]).data
            for index in range(3)
        )
        input_type = ir.VectorType(context.get_value_type(inputs.dtype), input_count_value)
        row_type, mask_type = ir.VectorType(ir.FloatType(), output_count_value), ir.IntType(input_count_value)
        input_vector = builder.load(builder.bitcast(input_data, input_type.as_pointer()), align=4)
        nonzero_mask = builder.bitcast(
            builder.fcmp_unordered("!=", input_vector, input_type(None)), mask_type
        )
        mask_slot = cgutils.alloca_once_value(builder, nonzero_mask)
        sum_slot = cgutils.alloca_once_value(builder, row_type(None))
        with cgutils.for_range(builder, _resize_to_index(builder, builder.ctpop(nonzero_mask))):
            mask = builder.load(mask_slot)
            builder.store(builder.and_(mask, builder.sub(mask, mask_type(1))), mask_slot)
            index = _resize_to_index(builder, builder.cttz(mask, cgutils.true_bit))
            value = builder.load(builder.gep(input_data, [index]))
            scalar = builder.insert_element(
                row_type(None), context.cast(builder, value, inputs.dtype, types.float32), cgutils.int32_t(0)
            )
            factor = builder.shuffle_vector(
                scalar, scalar, ir.VectorType(cgutils.int32_t, output_count_value)(None)
            )
            row_address = builder.gep(weight_data, [builder.mul(index, index.type(output_count_value))])
            row = builder.load(builder.bitcast(row_address, row_type.as_pointer()), align=4)
            builder.store(builder.fadd(builder.load(sum_slot), builder.fmul(factor, row)), sum_slot)
        builder.store(builder.load(sum_slot), builder.bitcast(output_data, row_type.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.none(inputs, weights, output, input_count, output_count), generate_code


def _resize_to_index(builder: Any, value: Any) -> Any:
    resize = builder.zext if value.type.width < cgutils.intp_t.width else builder.trunc
    return resize(value, cgutils.intp_t)
